rule all:
    """The recipe that params.yaml names."""
    default_target: True
    localrule: True
    input:
        pipeline.target(pipeline.params.recipe),


for recipe in pipeline.recipes:

    rule:
        name:
            f"train_{recipe}"
        localrule: True
        input:
            pipeline.target(recipe),

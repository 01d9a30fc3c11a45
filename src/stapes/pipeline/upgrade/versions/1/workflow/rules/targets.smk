for recipe in pipeline.recipes:

    rule:
        name:
            f"train_{recipe}"
        localrule: True
        input:
            pipeline.target(recipe),

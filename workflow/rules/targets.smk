for recipe in pipeline.recipes:

    rule:
        name:
            f"train_{recipe}"
        localrule: True
        input:
            pipeline.target(recipe),


# A stage lists only its main files as outputs, since Snakemake deletes those before a rerun. These
# two rules have no command. They make the rest usable as a target, or as the input of another rule.
FOLDERS = (
    "segments|audit|labelled|data|features|vocab|train|average|tuned|model|export|decoded"
    "|references|report_clips"
)


rule folder_of_stage:
    """A folder that a stage writes, such as model/."""
    input:
        pipeline.maker,
    output:
        directory(f"{pipeline.root}/{{place}}/{{output}}"),
    wildcard_constraints:
        place="(shared/)?[^/]+",
        output=FOLDERS,


rule file_of_stage:
    """Any file in such a folder."""
    input:
        pipeline.maker,
    output:
        f"{pipeline.root}/{{place}}/{{output}}/{{file}}",
    wildcard_constraints:
        place="(shared/)?[^/]+",
        output=FOLDERS,


ruleorder: segment > segment_shard > audit > audit_shard > label > label_shard > file_of_stage
ruleorder: prepare > features > features_shard > vocab > train > average > tune > bundle > export > file_of_stage

# A recipe has each of these stages only if it names a model for it, as `distil` does.
rule segment:
    """Cut long recordings into utterances, by their transcripts."""
    input:
        unpack(pipeline.inputs("segment")),
    output:
        f"{SHARED}/segment-{{key}}/segments/segments.jsonl",
        record=f"{SHARED}/segment-{{key}}/records/segment.json",
    log:
        f"{SHARED}/segment-{{key}}/logs/segment.log",
    params:
        path=pipeline.paths("segment"),
        options=pipeline.options("segment"),
    threads: pipeline.threads("segment")
    resources:
        **pipeline.resources("segment"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes segment --source={params.path[source]:q} --pool={params.path[pool]:q}"
        " --out={params.path[out]:q} {params.options:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule audit:
    """Rank the corpus's labels by how likely they are to be wrong."""
    input:
        unpack(pipeline.inputs("audit")),
    output:
        f"{RESULTS}/audit/audit.jsonl",
        record=f"{RESULTS}/records/audit.json",
    log:
        f"{RESULTS}/logs/audit.log",
    params:
        path=pipeline.paths("audit"),
        options=pipeline.options("audit"),
    priority: 1  # its page can be reviewed while the models train
    threads: pipeline.threads("audit")
    resources:
        **pipeline.resources("audit"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes audit --source={params.path[source]:q} --pool={params.path[pool]:q}"
        " --out={params.path[out]:q} {params.options:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule label:
    """Have a teacher transcribe the unlabelled audio."""
    input:
        unpack(pipeline.inputs("label")),
    output:
        f"{SHARED}/label-{{key}}/labelled/segments.jsonl",
        record=f"{SHARED}/label-{{key}}/records/label.json",
    log:
        f"{SHARED}/label-{{key}}/logs/label.log",
    params:
        path=pipeline.paths("label"),
        options=pipeline.options("label"),
    threads: pipeline.threads("label")
    resources:
        **pipeline.resources("label"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes label --source={params.path[source]:q} --pool={params.path[pool]:q}"
        " --out={params.path[out]:q} {params.options:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"

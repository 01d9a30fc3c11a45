rule settings:
    """Write a stage's settings: its sections of the recipe, after every override."""
    localrule: True
    input:
        pipeline.can_plan,
    output:
        f"{pipeline.root}/{{place}}/plan/{{stage}}.yaml",
    log:
        f"{pipeline.root}/{{place}}/logs/{{stage}}-settings.log",
    params:
        text=pipeline.settings,
    wildcard_constraints:
        place="(shared/)?[^/]+",
    conda:
        "../envs/programs.yaml"
    shell:
        "printf %s {params.text:q} > {output:q}"


rule prepare:
    """Read the corpus into checked manifests."""
    input:
        unpack(pipeline.inputs("prepare")),
    output:
        f"{SHARED}/prepare-{{key}}/data/corpus.json",
        f"{SHARED}/prepare-{{key}}/data/train.jsonl",
        f"{SHARED}/prepare-{{key}}/data/dev.jsonl",
        f"{SHARED}/prepare-{{key}}/data/test.jsonl",
        record=f"{SHARED}/prepare-{{key}}/records/prepare.json",
    log:
        f"{SHARED}/prepare-{{key}}/logs/prepare.log",
    params:
        path=pipeline.paths("prepare"),
    threads: pipeline.threads("prepare")
    resources:
        **pipeline.resources("prepare"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes prepare --source={params.path[source]:q} --labelled={params.path[labelled]:q}"
        " --out={params.path[out]:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule resolve:
    """Decide the `auto` settings that depend on the corpus."""
    input:
        unpack(pipeline.inputs("resolve")),
    output:
        f"{SHARED}/resolve-{{key}}/resolved.json",
        record=f"{SHARED}/resolve-{{key}}/records/resolve.json",
    log:
        f"{SHARED}/resolve-{{key}}/logs/resolve.log",
    params:
        path=pipeline.paths("resolve"),
    threads: pipeline.threads("resolve")
    resources:
        **pipeline.resources("resolve"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes resolve --data={params.path[data]:q} --out={params.path[out]:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule features:
    """Compute features. An archive whose audio is unchanged comes from the pool."""
    input:
        unpack(pipeline.inputs("features")),
    output:
        f"{SHARED}/features-{{key}}/features/features.json",
        record=f"{SHARED}/features-{{key}}/records/features.json",
    log:
        f"{SHARED}/features-{{key}}/logs/features.log",
    params:
        path=pipeline.paths("features"),
        options=pipeline.options("features"),
    threads: pipeline.threads("features")
    resources:
        **pipeline.resources("features"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes features --data={params.path[data]:q} --pool={params.path[pool]:q}"
        " --out={params.path[out]:q} {params.options:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule cmvn:
    """Gather the training features' mean and variance."""
    input:
        unpack(pipeline.inputs("cmvn")),
    output:
        f"{SHARED}/cmvn-{{key}}/cmvn.json",
        record=f"{SHARED}/cmvn-{{key}}/records/cmvn.json",
    log:
        f"{SHARED}/cmvn-{{key}}/logs/cmvn.log",
    params:
        path=pipeline.paths("cmvn"),
    threads: pipeline.threads("cmvn")
    resources:
        **pipeline.resources("cmvn"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes cmvn --features={params.path[features]:q} --out={params.path[out]:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule vocab:
    """Learn the vocabulary."""
    input:
        unpack(pipeline.inputs("vocab")),
    output:
        f"{SHARED}/vocab-{{key}}/vocab/vocab.json",
        record=f"{SHARED}/vocab-{{key}}/records/vocab.json",
    log:
        f"{SHARED}/vocab-{{key}}/logs/vocab.log",
    params:
        path=pipeline.paths("vocab"),
    threads: pipeline.threads("vocab")
    resources:
        **pipeline.resources("vocab"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes vocab --data={params.path[data]:q} --resolved={params.path[resolved]:q}"
        " --out={params.path[out]:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"

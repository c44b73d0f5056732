import pytest

from hotpool_core.errors import SettingsError
from hotpool_core.settings import load, parse

CLEAN = "max_wait: 90s\nmodels:\n  café:\n    args: [--top-p, 0.90, --seed, 007]\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "s.yaml").write_text(CLEAN, encoding, newline=newline)
    settings = load(tmp_path / "s.yaml")
    assert (settings.max_wait, settings.models["café"].args) == (90, ["--top-p", "0.90", "--seed", "007"])
    assert settings.data_dir == tmp_path / "state"


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1.5h", 5400), ("1h 30m", 5400), ("01:30:00", 5400), (0, 0)]
)
def test_durations(text, seconds):
    assert parse(f"max_wait: {text}\nmodels: {{}}").max_wait == seconds


def test_variables_are_text_and_never_yaml():
    text = "max_waiting: ${N}\nmodels:\n  m:\n    args:\n      - ${A}\n      - $${A}"
    settings = parse(text, environ={"N": "3", "A": "x: [y"})
    assert (settings.max_waiting, settings.models["m"].args) == (3, ["x: [y", "${A}"])


def test_anchors_and_merges_work():
    models = parse("models:\n  a: &base {args: [x], path: p}\n  b: {<<: *base, path: q}").models
    assert (models["b"].args, models["b"].path) == (["x"], "q")


def test_a_model_runs_where_it_says_or_else_anywhere():
    models = "{any: , one: {clusters: {b: }}, none: {clusters: {}}, direct: {urls: ['http://localhost/v1']}}"
    settings = parse(f"clusters: {{a: , b: }}\nmodels: {models}")
    assert [list(settings.placements(name)) for name in settings.models] == [["a", "b"], ["b"], [], []]


def test_a_cluster_overrides_a_models_path_and_args_and_adds_to_its_env():
    model = "{args: [a], env: {A: 1, B: 1}, clusters: {local: {path: /w, args: [b], env: {B: 2}}}}"
    assignment = parse(f"models: {{m: {model}}}").assignment("r", "m", "local")
    assert (assignment.path, assignment.args, assignment.env) == ("/w", ["b"], {"A": "1", "B": "2"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: models: is required"),
        ("- a", "line 1: the file: must be a mapping"),
        ("models:\n  m:\n    replica: {}", "line 3: models.m.replica: unknown key. Did you mean `replicas`?"),
        ("models:\n  m:\n    urls:\n      - url: http://a\n        apikey: x", r"line 5: .*`api_key`"),
        ("models:\n  m:\n    urls: [gpu7:8000]", "line 3: .*must be a URL"),
        ("models:\n  m:\n    clusters:\n      locl: {}", "line 4: .*no such cluster. Did you mean `local`?"),
        ("models:\n  m:\n  n:\n    aliases: [m]", "line 4: .*already names m"),
        ("models:\n  m:\n  m:", "line 3: `m` is already set on line 2"),
        ("models:\n  a b:", "line 2: .*without spaces"),
        ("models:\n  m:\n    replicas: {min: 2, max: 1}", "line 3: .*less than `min`"),
        ("models:\n  m:\n    replicas: {min: many}", "line 3: .*whole number"),
        ("models:\n  m:\n    command: [server, --port, {port}]", "line 3: .*in quotes"),
        ("models:\n  m:\n    command: [server]", "line 3: .*where to listen"),
        ("models:\n  m:\n    args: --a b", "line 3: .*must be a list"),
        ("models: {}\nmax_wait: 90", "line 2: .*with a unit"),
        ("models: {}\ndatabase: ${UNSET}", "line 2: the variable UNSET is not set"),
        ("models:\n\tm: {}", "line 2: indent with spaces"),
        ("```yaml\nmodels: {}\n```", "line 1: a Markdown fence"),
        ("max_wait: 1m\nmodels:\xa0{}", "line 2: a no-break space"),
        ("models: {}\ndata_dir: ~nobody-at-all/s", "line 2: .*no home folder"),
        ("models: {m: {urls: [{url: 'http://u:p@a', api_key: k}]}}", "not both"),
        ("models: {}\nlimits: {concurrent: lots}", "line 2: .*`unlimited`"),
        (f"models: {{}}\nauth:\n  globus: {{client_id: {'0' * 32}, client_secret: s}}", "line 3: .*who may enter"),
        ("models: {}\nclusters: {a: {scheduler: slurm, transport: relay}}", "line 2: .*`globus_compute`"),
        ("models: {}\nclusters: {a: {scheduler: slurm, directives: [job.sh]}}", "line 2: .*an option"),
        ('models: {}\nclusters: {a: {scheduler: pbs, queue: "a\\nb"}}', "line 2: .*one line"),
        (f"models: {{}}\nclusters: {{a: {{scheduler: pbs, globus_compute: {'0' * 32}}}}}", "needs a Globus client"),
        ("models: {m: {clusters: {local: {nodes: 2}}}}", "several nodes need"),
        ("models: [", "bad YAML"),
        ("models: \0", "bad YAML"),
        ("models: &a {m: *a}", "refer to itself"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(SettingsError, match=message):
        parse(text, environ={})


def test_a_message_never_repeats_a_secret():
    with pytest.raises(SettingsError) as raised:
        parse("models: {}\ndatabase: mysql://u:hunter2@db\nclusters: {a: {proxy: 'u:hunter2@proxy'}}")
    assert str(raised.value).count("line") == 2
    assert "hunter2" not in str(raised.value)


def test_a_name_that_json_wrote_as_two_escapes_is_one_character():
    assert list(parse(r'{"models": {"\ud83e\udd89": {}}}').models) == ["🦉"]

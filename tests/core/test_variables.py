"""A `$` in the settings is filled in, refused by name, or plainly text. It is never silently kept."""

import json
import subprocess

import pytest

from hotpool_core.environment import UnsetVariable, filled
from hotpool_core.errors import SettingsError
from hotpool_core.settings import parse
from hotpool_endpoints.shell import exports

HERE = {"SET": "here", "EMPTY": "", "SECRET": "$SCRATCH/${A:-b}$$", "SCRATCH": "/gateway"}
NODE = {"SCRATCH": "/a b/$(touch ran)", "USER": "ada", "http_proxy": "http://proxy", "BLANK": ""}


def settings(**given):
    return parse(json.dumps({"models": {}} | given, indent=1), environ=HERE)


def argument(text):
    return settings(models={"m": {"args": [text]}}).models["m"].args[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("${SET:-x}/${UNSET:-state}/${EMPTY:-y}/${UNSET:-}", "here/state/y/"),
        ("${SET-x}/${UNSET-state}/${EMPTY-y}", "here/state/"),
        ("${SET:?set-me}${EMPTY?set-me}", "here"),
        ("${SECRET}", HERE["SECRET"]),
        ("$${SET} $${SET:-x} $$HOME", "${SET} ${SET:-x} $HOME"),
    ],
)
def test_the_gateways_variables_are_filled_in_as_a_shell_would(text, value):
    assert argument(text) == value


@pytest.mark.parametrize("text", ["pa$$WORD", "aB3$XYZ", "$ecret!", "$2b$12$Abc/x", "$5 or 5$", '{"$ref": 1}', "^a$"])
def test_a_dollar_in_a_password_or_a_pattern_is_text(text):
    assert argument(text) == text
    assert filled(settings(clusters={"c": {"env": {"A": text}}}).clusters["c"].env, {}) == {"A": text}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"secret_key": "${KEY:?set-me}"}, "line 3: the variable KEY is not set: set-me"),
        ({"secret_key": "${EMPTY:?}"}, "the variable EMPTY is empty"),
        ({"data_dir": "${SET:+x}"}, r"`\$\{SET…` is not a form"),
        ({"data_dir": "${A:-${SET}}"}, r"`\$\{A…` is not a form"),
        ({"data_dir": "${SET"}, r"`\$\{SET…` is not a form"),
        ({"data_dir": "$HOME/state"}, r"\$HOME.*Write \$\{HOME\}"),
        ({"data_dir": "${UNSET:-$HOME/state}"}, r"\$HOME"),
        ({"database": "postgresql://u:$PASSWORD@db/x"}, r"\$PASSWORD"),
        ({"secret_key": "$(cat /run/secrets/the-key-of-hotpool)"}, "runs no command"),
        ({"clusters": {"c": {"env": {"A": "/scratch/$(whoami)"}}}}, "runs no command"),
        ({"clusters": {"c": {"folder": "$SCRATCH/hotpool"}}}, r"\$SCRATCH"),
        ({"models": {"env": {"path": "/scratch/$user/weights"}}}, r"\$user"),
        ({"models": {"m": {"args": ["--download-dir=$SCRATCH/x"]}}}, r"\$SCRATCH"),
        ({"data_dir": "$state"}, r"\$state"),
        ({"clusters": {"c": {"directives": ["-A$PROJECT"]}}}, r"\$PROJECT"),
        ({"models": {"${UNSET}": {}}}, "UNSET is not set"),
    ],
)
def test_what_cannot_be_filled_in_is_refused_by_name(given, message):
    with pytest.raises(SettingsError, match=message):
        settings(**given)


def test_shell_text_and_prompts_keep_their_own_dollars():
    script = "cd $SCRATCH/${JOB:-none}/${X%.*}/$(id -u)"
    cluster = {"setup": [script, "echo ${SET}"], "user_endpoint_config": {"worker_init": script, "account": "${A:-a}"}}
    read = settings(
        clusters={"c": cluster},
        models={"m": {"command": ["bash", "-lc", script, "{port}"]}},
        tool_servers={"t": {"url": "http://127.0.0.1:1"}},
        agents={
            "a": {"model": "m", "tool_servers": ["t"], "instructions": "Explain $HOME and ${user.name} at ${SET}."}
        },
    )
    assert read.clusters["c"].setup == f"{script}\necho here"
    assert read.clusters["c"].user_endpoint_config == {"worker_init": script, "account": "a"}
    assert read.models["m"].command[2] == script
    assert read.agents["a"].instructions == "Explain $HOME and ${user.name} at here."


def by_shell(env, folder):
    script = f"{exports(env)}exec env -0"
    done = subprocess.run(["bash", "-c", script], env=NODE, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise UnsetVariable(done.stderr)
    return {name: value for name, _, value in (line.partition("=") for line in done.stdout.split("\0")) if name in env}


@pytest.fixture(params=["job script", "node agent"])
def on_the_node(request, tmp_path):
    def fill(**env):
        read = settings(clusters={"c": {"env": env}}).clusters["c"].env
        return by_shell(read, tmp_path) if request.param == "job script" else filled(read, NODE)

    yield fill
    assert not list(tmp_path.iterdir())


def test_env_takes_the_nodes_variables_and_runs_nothing(on_the_node):
    assert on_the_node(
        HF_HOME="$SCRATCH/hf-$USER",
        HUB="$HF_HOME/${SET}",
        PROXY="$http_proxy",
        LIBS="/opt/lib:$LIBS",
        FLAGS="-L$USER/lib job$HF_HOME",
        TOKEN="${SECRET}",
        MIXED="$USER:${SECRET} $$USER `touch ran` \"'; touch ran",
    ) == {
        "HF_HOME": f"{NODE['SCRATCH']}/hf-ada",
        "HUB": f"{NODE['SCRATCH']}/hf-ada/here",
        "PROXY": "http://proxy",
        "LIBS": "/opt/lib:",
        "FLAGS": f"-Lada/lib job{NODE['SCRATCH']}/hf-ada",
        "TOKEN": HERE["SECRET"],
        "MIXED": f"ada:{HERE['SECRET']} $USER `touch ran` \"'; touch ran",
    }


@pytest.mark.parametrize("name", ["NOWHERE", "BLANK"])
def test_a_variable_that_the_node_lacks_is_named(on_the_node, name):
    with pytest.raises(UnsetVariable, match=f"{name}.*HF_HOME"):
        on_the_node(HF_HOME=f"${name}/hf")


def test_a_replicas_stored_settings_decide_what_is_filled_in():
    plain, varying = (settings(models={"m": {"env": {"A": text}}}) for text in ("$${USER}", "$USER"))
    blueprints = [each.blueprint("m", "local") for each in (plain, varying)]
    assert set(blueprints[0].engine) == set(blueprints[0].ENGINE_FIELDS)
    assert blueprints[0].version != blueprints[1].version
    for today in (plain, varying):
        assignments = [today.assignment("r", "m", "local", blueprint) for blueprint in blueprints]
        assert [filled(each.environment, NODE)["A"] for each in assignments] == ["${USER}", "ada"]

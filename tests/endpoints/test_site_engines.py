"""Engines as sites have them: old, with a key of the operator's own, or failing with a long traceback."""

from tests.support.lab import QUESTION

CAUSE = "ValueError: Free memory on device is less than desired GPU memory utilization"
TRACEBACK = "\n".join(
    [
        f"(EngineCore pid=7) ERROR 12-30 08:41:26 [core.py:1510] {CAUSE}.",
        *['  File "core.py", line 1, in run', '    raise RuntimeError("no: no")'] * 35,
        "RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}",
    ]
)


def test_a_failed_start_keeps_its_cause_and_its_whole_log(lab):
    gateway = lab.serve(hot=False, models={"m": lab.model("--fail-start", TRACEBACK + "\n" + "." * 5000)})
    failed = gateway.until_replicas("failed")[0]
    assert failed["message"].startswith(f"The engine exited with status 1, after {CAUSE}. Its last lines")
    env = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key}
    assert TRACEBACK in lab.hotpool("admin", "log", failed["id"], env=env).stdout


def test_a_key_in_args_or_env_is_used_and_an_old_vllm_shares_no_cache(lab):
    old = {"executable": lab.fake_vllm("--version", "0.15.0")}
    models = {
        "private": old | {"args": ["--api-key", "in-args"]},
        "shared": old | {"env": {"VLLM_API_KEY": "in-env"}, "share_prefix_cache": True},
    }
    gateway = lab.serve(models=models)

    def message(model):
        return gateway.http.post("/v1/messages", json={"model": model, "messages": QUESTION, "max_tokens": 9})

    assert [gateway.chat("private").status_code, message("shared").status_code] == [200, 200]
    assert (
        "vLLM 0.15.0, which cannot keep people's cached prompts apart" in message("private").json()["error"]["message"]
    )
    refused = {each["model"]: each["refused_routes"] for each in gateway.replicas()}
    assert refused == {"private": ["/v1/messages"], "shared": []}

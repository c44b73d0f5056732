import openai

from tests.support.lab import ANSWER, QUESTION


def test_a_script_written_for_first_works(service):
    clusters = service.get("/resource_server/list-endpoints")["clusters"]
    assert {name: cluster["frameworks"]["vllm"]["models"] for name, cluster in clusters.items()} == {
        "local": ["org/linked"],
        "direct": ["org/direct"],
    }
    client = openai.OpenAI(base_url=f"{service.url}{clusters['local']['base_url']}/vllm/v1", api_key=service.key)
    assert client.chat.completions.create(model="linked", messages=QUESTION).choices[0].message.content == ANSWER
    assert [model.id for model in client.models.list()] == ["org/linked"]
    assert service.get("/resource_server/local/models")[0]["id"] == "org/linked"
    jobs = service.get("/resource_server/local/jobs")
    assert (jobs["running"][0]["Models"], jobs["queued"], jobs["cluster_status"]["state"]) == ("org/linked", [], "up")


def test_the_url_names_the_cluster(service):
    headers = {"x-hotpool-cluster": "direct"}
    response = service.http.post(
        "/resource_server/local/vllm/v1/completions/", json={"model": "direct"}, headers=headers
    )
    assert (response.status_code, response.json()["error"]["code"]) == (404, "cluster_not_found")
    assert service.http.get("/resource_server/nowhere/jobs").status_code == 404

"""Walks every route in the OpenAPI page as nobody, as a user and as another user. A new route must be added here."""

from hotpool_core.about import Capability
from hotpool_gateway.inference.formats.dialects import DIALECTS
from tests.support.batches import CHAT, jsonl, request

PUBLIC, MEMBER, OWNER, ADMIN = (200, 200, 200), (401, 200, 200), (401, 200, 404), (401, 403, 403)
MANAGER = 401, 200, 403

ROUTES = {
    **{f"{dialect.method} {path}": MEMBER for path, dialect in DIALECTS.items()},
    "POST /models/{model}/{route}": MEMBER,
    **{
        f"POST /resource_server/{{cluster}}/{{framework}}{path}": MEMBER for path in DIALECTS if path.startswith("/v1/")
    },
    "GET /resource_server/{cluster}/{framework}/v1/models": MEMBER,
    "GET /resource_server/list-endpoints": MEMBER,
    "GET /resource_server/{cluster}/jobs": MEMBER,
    "GET /resource_server/{cluster}/models": MEMBER,
    "POST /resource_server/{cluster}/{framework}/v1/batches": OWNER,
    "GET /resource_server/v1/batches": MEMBER,
    "GET /resource_server/v1/batches/{batch_id}": OWNER,
    "GET /resource_server/v1/batches/{batch_id}/result": (401, 400, 404),
    "GET /v1/provenance/{provenance_id}": MEMBER,
    "POST /v1/messages/batches": MEMBER,
    "GET /v1/messages/batches": MEMBER,
    "GET /v1/messages/batches/{batch_id}": OWNER,
    "GET /v1/messages/batches/{batch_id}/results": (401, 400, 404),
    "DELETE /v1/messages/batches/{batch_id}": (401, 400, 404),
    "POST /v1/messages/batches/{batch_id}/cancel": OWNER,
    "POST /v1/conversations": MEMBER,
    "GET /v1/conversations/{conversation_id}": OWNER,
    "POST /v1/conversations/{conversation_id}": OWNER,
    "POST /v1/conversations/{conversation_id}/items": OWNER,
    "GET /v1/conversations/{conversation_id}/items": OWNER,
    "GET /v1/conversations/{conversation_id}/items/{item_id}": OWNER,
    "DELETE /v1/conversations/{conversation_id}/items/{item_id}": OWNER,
    "DELETE /v1/conversations/{conversation_id}": OWNER,
    "GET /health": PUBLIC,
    "GET /ready": PUBLIC,
    "GET /metrics": ADMIN,
    "GET /v1/login": PUBLIC,
    "POST /v1/login/device": (400, 400, 400),
    "POST /v1/login/token": (400, 400, 400),
    "POST /v1/logout": (401, 204, 204),
    "GET /v1/status": MEMBER,
    "POST /admin/v1/what-if": ADMIN,
    "POST /admin/v1/proposals": ADMIN,
    "PATCH /admin/v1/clusters/{cluster}": ADMIN,
    "GET /v1/projects": MEMBER,
    "GET /v1/projects/{project}": MANAGER,
    "GET /v1/projects/{project}/members": MANAGER,
    "PUT /v1/projects/{project}/caps/{member}": MANAGER,
    "DELETE /v1/projects/{project}/caps/{member}": MANAGER,
    "GET /v1/projects/{project}/statement": MANAGER,
    "GET /v1/projects/{project}/keys": MANAGER,
    "POST /v1/projects/{project}/keys": MANAGER,
    "DELETE /v1/projects/{project}/keys/{key_id}": (401, 404, 403),
    "GET /admin/v1/statements": ADMIN,
    "GET /v1/models": MEMBER,
    "GET /v1/models/{model}": MEMBER,
    "POST /v1/models/{model}/warm": MEMBER,
    "GET /v1/whoami": MEMBER,
    "GET /v1/usage": MEMBER,
    "GET /v1/keys": MEMBER,
    "POST /v1/keys": MEMBER,
    "DELETE /v1/keys/{key_id}": OWNER,
    "POST /cache-tool-output/{response_id}": MEMBER,
    "POST /v1/cache-tool-output/{response_id}": MEMBER,
    "GET /v1/tool-servers": MEMBER,
    "POST /mcp/{tool_server}": MEMBER,
    "DELETE /mcp/{tool_server}": (401, 204, 204),
    "GET /v1/responses/{response_id}": OWNER,
    "GET /v1/responses/{response_id}/input_items": OWNER,
    "POST /v1/responses/{response_id}/cancel": OWNER,
    "DELETE /v1/responses/{response_id}": OWNER,
    "POST /v1/files": MEMBER,
    "GET /v1/files": MEMBER,
    "GET /v1/files/{file_id}": OWNER,
    "GET /v1/files/{file_id}/content": OWNER,
    "GET /v1/batch-limits": MEMBER,
    "POST /v1/batches": OWNER,
    "GET /v1/batches": MEMBER,
    "GET /v1/batches/{batch_id}": OWNER,
    "POST /v1/batches/{batch_id}/cancel": OWNER,
    "POST /v1/file-tasks": MEMBER,
    "GET /v1/file-tasks": MEMBER,
    "GET /v1/file-tasks/{task_id}": OWNER,
    "POST /v1/file-tasks/{task_id}/cancel": OWNER,
    "DELETE /v1/files/{file_id}": OWNER,
    "GET /admin/v1/batches": ADMIN,
    "POST /admin/v1/batches/{batch_id}/cancel": ADMIN,
    "GET /admin/v1/models": ADMIN,
    "GET /admin/v1/models/{model}": ADMIN,
    "PATCH /admin/v1/models/{model}": ADMIN,
    "DELETE /admin/v1/models/{model}/overrides": ADMIN,
    "POST /admin/v1/models/{model}/retry": ADMIN,
    "GET /admin/v1/decisions": ADMIN,
    "GET /admin/v1/jobs": ADMIN,
    "GET /admin/v1/jobs/{job}": ADMIN,
    "POST /admin/v1/jobs/{job}/drain": ADMIN,
    "GET /admin/v1/usage/gpu-hours": ADMIN,
    "GET /admin/v1/history": ADMIN,
    "GET /admin/v1/gateways": ADMIN,
    "GET /admin/v1/speculation": ADMIN,
    "GET /admin/v1/replicas": ADMIN,
    "GET /admin/v1/replicas/{replica}": ADMIN,
    "GET /admin/v1/replicas/{replica}/log": ADMIN,
    "GET /admin/v1/clusters/{cluster}": ADMIN,
    "PUT /admin/v1/clusters/{cluster}/maintenance": ADMIN,
    "POST /admin/v1/replicas/{replica}/restart": ADMIN,
    "POST /admin/v1/replicas/{replica}/drain": ADMIN,
    "GET /admin/v1/clusters": ADMIN,
    "POST /admin/v1/clusters/{cluster}/drain": ADMIN,
    "POST /admin/v1/clusters/{cluster}/resume": ADMIN,
    "GET /admin/v1/keys": ADMIN,
    "POST /admin/v1/keys": ADMIN,
    "DELETE /admin/v1/keys/{key_id}": ADMIN,
    "GET /admin/v1/usage": ADMIN,
    "GET /admin/v1/usage/requests": ADMIN,
    "GET /admin/v1/audit": ADMIN,
}


def test_every_route_is_known_and_closed_to_those_it_is_not_for(lab, globus):
    clusters = {
        "local": {"folder": lab.folder / "site", "env": lab.job_env, "data": {"root": f"{lab.folder}/{{person}}"}}
    }
    gateway = lab.serve(
        env=globus.env,
        auth=globus.settings(),
        clusters=clusters,
        projects={"p": {"managers": ["physics"]}},
        tool_servers={"s": {"url": lab.tool_server().url, "allow": ["*"]}},
        models={"m": lab.model("--audio", routes=["POST /own/a"], capabilities=list(Capability))},
    )
    paths = gateway.get("/openapi.json")["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == ROUTES.keys()

    owner = globus.person("users", "physics")
    nobody, user, other = (
        gateway.http_as(t) for t in (None, globus.token(owner), globus.token(globus.person("users")))
    )
    key_id = user.post("/v1/keys", json={"name": "private-name"}).json()["id"]
    user.post("/v1/chat/completions", json={"model": "m"})
    assert [client.get("/v1/usage").json()["requests"] for client in (user, other)] == [1, 0]
    upload = {"files": {"file": jsonl(request("a", script={"gate": "never"}))}, "data": {"purpose": "batch"}}
    file_id = user.post("/v1/files", **upload).json()["id"]
    batch = {"input_file_id": file_id, "endpoint": CHAT}
    task = {"cluster": "local", "action": "write", "batches": [user.post("/v1/batches", json=batch).json()["id"]]}
    names = {
        "task_id": user.post("/v1/file-tasks", json=task | {"output": "out.csv"}).json()["id"],
        "response_id": user.post("/v1/responses", json={"model": "m", "background": True}).json()["id"],
        "conversation_id": user.post("/v1/conversations", json={"items": [{"id": "msg_1", "role": "user"}]}).json()[
            "id"
        ],
        "item_id": "msg_1",
        "provenance_id": gateway.get("/v1/models/m")["provenance"]["id"],
        "route": "own/a",
        "file_id": file_id,
        "batch_id": user.post("/v1/batches", json=batch).json()["id"],
        "model": "m",
        "key_id": key_id,
        "replica": gateway.replicas()[0]["id"],
        "job": gateway.jobs()[0]["id"],
        "cluster": "local",
        "framework": "vllm",
        "tool_server": "s",
        "project": "p",
        "member": "service:x",
    }
    messages = {"requests": [{"custom_id": "a", "params": {"model": "m", "script": {"gate": "never"}}}]}
    of_messages = user.post("/v1/messages/batches", json=messages).json()["id"]
    private = (owner.id, owner.username, key_id, "private-name", names["batch_id"] + '"', file_id + '"')

    def call(client, route):
        method, path = route.format(**names | ({"batch_id": of_messages} if "/messages/" in route else {})).split()
        if "/audio/" in path:
            return client.post(path, data={"model": "m"}, files={"file": b"sound"})
        if "/conversations" in path or path == "/v1/messages/batches":
            return client.request(method, path, json={"items": [], "metadata": {}} | messages)
        if path.endswith("vllm/v1/batches"):
            return client.post(path, json=batch)
        if route in ("POST /v1/files", "POST /v1/batches"):
            return client.post(path, **upload if "files" in path else {"json": batch})
        if route == "POST /v1/file-tasks":
            return client.post(path, json={"cluster": "local", "action": "check", "output": "other.csv"})
        if path.endswith(("history", "maintenance")):
            return client.request(method, path, params={"model": "m"}, json={"windows": []})
        if route == "POST /mcp/{tool_server}":
            return client.post(path, json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
        if path.endswith("what-if"):
            return client.post(path, json={"models": {"m": {"min": 0}}})
        if "cache-tool-output" in path:
            return client.post(path, json=[])
        return client.request(
            method,
            path,
            json={"name": "k"} if "keys" in path else {} if "admin" in path or "caps" in path else {"model": "m"},
        )

    for route, expected in ROUTES.items():
        as_nobody, as_other, as_user = call(nobody, route), call(other, route), call(user, route)
        assert (as_nobody.status_code, as_user.status_code, as_other.status_code) == expected, route
        assert not any(text in as_nobody.text + as_other.text for text in private), route
    for route in (route for route, expected in ROUTES.items() if expected == ADMIN):
        assert call(gateway.http, route).status_code == 200, route

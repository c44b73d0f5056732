def test_a_key_for_certain_models_has_a_prefix_cache_of_its_own(service):
    def salt(key):
        identity = service.chat("direct", key=key).headers["x-request-id"]
        return service.lab.journal("request", id=identity)[0]["body"]["cache_salt"]

    own, also_own = (service.create_key("owner") for _ in range(2))
    handed_out = [service.create_key("owner", models=["org/direct"]) for _ in range(2)]
    assert salt(own) == salt(also_own)
    assert len({salt(own), *map(salt, handed_out)}) == 3

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.audit (
    id integer NOT NULL,
    "time" double precision NOT NULL,
    actor text NOT NULL,
    person text NOT NULL,
    action text NOT NULL,
    target text NOT NULL,
    key_id text,
    details json NOT NULL
);
CREATE SEQUENCE public.audit_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.audit_id_seq OWNED BY public.audit.id;
CREATE TABLE public.batch_results (
    batch text NOT NULL,
    line integer NOT NULL,
    ok boolean NOT NULL,
    spool bigint NOT NULL,
    start bigint NOT NULL,
    length bigint NOT NULL
);
CREATE TABLE public.batch_work (
    batch text NOT NULL,
    model text NOT NULL,
    lines_left bigint NOT NULL,
    answered bigint NOT NULL,
    seconds double precision NOT NULL,
    confined_to json NOT NULL
);
CREATE TABLE public.batches (
    id text NOT NULL,
    person text NOT NULL,
    status text NOT NULL,
    name text NOT NULL,
    endpoint text NOT NULL,
    input_file_id text NOT NULL,
    completion_window text NOT NULL,
    key_id text,
    model text,
    ending text,
    labels json,
    errors json,
    input_bytes bigint NOT NULL,
    keep_output bigint NOT NULL,
    created_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    in_progress_at bigint,
    finalizing_at bigint,
    cancelling_at bigint,
    completed_at bigint,
    failed_at bigint,
    expired_at bigint,
    cancelled_at bigint,
    total bigint DEFAULT '0'::bigint NOT NULL,
    completed bigint DEFAULT '0'::bigint NOT NULL,
    failed bigint DEFAULT '0'::bigint NOT NULL,
    input_tokens bigint DEFAULT '0'::bigint NOT NULL,
    output_tokens bigint DEFAULT '0'::bigint NOT NULL,
    cached_tokens bigint DEFAULT '0'::bigint NOT NULL,
    reasoning_tokens bigint DEFAULT '0'::bigint NOT NULL,
    ended_at double precision,
    tidied boolean DEFAULT false NOT NULL
);
CREATE TABLE public.blueprints (
    model text NOT NULL,
    cluster text NOT NULL,
    version text NOT NULL,
    sealed text NOT NULL,
    gpus integer NOT NULL,
    tried_since double precision NOT NULL,
    proven_at double precision,
    failure text
);
CREATE TABLE public.decisions (
    id integer NOT NULL,
    "time" double precision NOT NULL,
    action text NOT NULL,
    model text NOT NULL,
    reason text NOT NULL,
    cluster text,
    replica text
);
CREATE SEQUENCE public.decisions_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.decisions_id_seq OWNED BY public.decisions.id;
CREATE TABLE public.demand (
    process text NOT NULL,
    "time" double precision NOT NULL,
    models json NOT NULL
);
CREATE TABLE public.facts (
    key text NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.files (
    id text NOT NULL,
    person text NOT NULL,
    filename text NOT NULL,
    purpose text NOT NULL,
    bytes bigint NOT NULL,
    created_at bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.gateways (
    id text NOT NULL,
    seen_at double precision NOT NULL,
    report text NOT NULL
);
CREATE TABLE public.gpu_time (
    hour bigint NOT NULL,
    model text NOT NULL,
    cluster text NOT NULL,
    gpu_seconds double precision NOT NULL
);
CREATE TABLE public.keys (
    id text NOT NULL,
    digest text NOT NULL,
    name text NOT NULL,
    person text NOT NULL,
    admin boolean NOT NULL,
    groups json NOT NULL,
    created_at double precision NOT NULL,
    personal boolean DEFAULT false NOT NULL,
    parent_id text,
    models json,
    end_user_header text,
    expires_at double precision,
    revoked_at double precision
);
CREATE TABLE public.latency (
    model text NOT NULL,
    "time" bigint NOT NULL,
    requests bigint NOT NULL,
    streams bigint NOT NULL,
    duration double precision NOT NULL,
    waited double precision NOT NULL,
    first_token_after double precision NOT NULL
);
CREATE TABLE public.leader (
    epoch bigint NOT NULL,
    holder text NOT NULL,
    expires_at double precision NOT NULL
);
CREATE TABLE public.load (
    "time" bigint NOT NULL,
    model text NOT NULL,
    peak integer NOT NULL,
    busy double precision NOT NULL
);
CREATE TABLE public.owners (
    person text NOT NULL,
    username text NOT NULL,
    sealed_refresh_token text NOT NULL,
    group_ids json NOT NULL,
    checked_at double precision NOT NULL,
    needed_until double precision DEFAULT '0'::double precision NOT NULL
);
CREATE TABLE public.replicas (
    id text NOT NULL,
    model text NOT NULL,
    cluster text NOT NULL,
    state text NOT NULL,
    managed boolean NOT NULL,
    message text NOT NULL,
    job_id text,
    token_digest text,
    token_expires_at double precision,
    credential_digest text,
    created_at double precision NOT NULL,
    submitted_at double precision,
    started_at double precision,
    joined_at double precision,
    ready_at double precision,
    ended_at double precision,
    job_reason text DEFAULT ''::text NOT NULL,
    expected_start double precision,
    ends_at double precision,
    context_length bigint,
    drains_at double precision,
    version text DEFAULT ''::text NOT NULL,
    gpus integer DEFAULT 0 NOT NULL,
    replaces text,
    races text,
    restart boolean DEFAULT false NOT NULL,
    charged_until double precision,
    for_batches boolean DEFAULT false NOT NULL
);
CREATE TABLE public.sessions (
    digest text NOT NULL,
    person text NOT NULL,
    sealed text NOT NULL,
    expires_at double precision NOT NULL
);
CREATE TABLE public.speculation (
    day bigint NOT NULL,
    agent text NOT NULL,
    reads bigint NOT NULL,
    hits bigint NOT NULL,
    guesses bigint NOT NULL,
    wasted bigint NOT NULL,
    seconds_saved double precision NOT NULL
);
CREATE TABLE public.turns (
    key text NOT NULL,
    last_at double precision NOT NULL
);
CREATE TABLE public.usage_days (
    kind text NOT NULL,
    day bigint NOT NULL,
    person text NOT NULL,
    "group" text NOT NULL,
    model text NOT NULL,
    cluster text NOT NULL,
    name text NOT NULL,
    requests bigint NOT NULL,
    failed bigint NOT NULL,
    estimated bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    streams bigint NOT NULL,
    waited double precision NOT NULL,
    first_token_after double precision NOT NULL,
    gpu_hours double precision NOT NULL
);
CREATE TABLE public.usage_hours (
    hour bigint NOT NULL,
    person text NOT NULL,
    "group" text NOT NULL,
    model text NOT NULL,
    cluster text NOT NULL,
    name text NOT NULL,
    requests bigint NOT NULL,
    failed bigint NOT NULL,
    estimated bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    streams bigint NOT NULL,
    waited double precision NOT NULL,
    first_token_after double precision NOT NULL
);
CREATE TABLE public.usage_requests (
    "time" double precision NOT NULL,
    id text NOT NULL,
    person text NOT NULL,
    name text NOT NULL,
    "group" text NOT NULL,
    model text NOT NULL,
    cluster text NOT NULL,
    route text NOT NULL,
    key_id text,
    status integer NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    estimated boolean NOT NULL,
    waited double precision NOT NULL,
    duration double precision NOT NULL,
    first_token_after double precision
);
ALTER TABLE ONLY public.audit ALTER COLUMN id SET DEFAULT nextval('public.audit_id_seq'::regclass);
ALTER TABLE ONLY public.decisions ALTER COLUMN id SET DEFAULT nextval('public.decisions_id_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('0007');
INSERT INTO public.audit VALUES (1, 1798584453.784632, 'operator', 'operator', 'key.create', 'key_876bb7de544929f4', NULL, '{"name": "admin", "person": "service:admin", "personal": false, "admin": true}');
INSERT INTO public.audit VALUES (2, 1798584461.545888, 'owner@example.org', 'globus:63fc9362-013d-4161-9cea-104b09a754b0', 'key.create', 'key_80239daa6f55652c', NULL, '{"name": "laptop", "person": "globus:63fc9362-013d-4161-9cea-104b09a754b0", "personal": true, "expires_at": 4952184461.5384445}');
INSERT INTO public.audit VALUES (3, 1798584464.5578265, 'admin', 'service:admin', 'model.override', 'm', 'key_876bb7de544929f4', '{"max": 3, "idle": 7200.0}');
INSERT INTO public.audit VALUES (4, 1798584464.5755165, 'admin', 'service:admin', 'cluster.drain', 'spare', 'key_876bb7de544929f4', '{}');
INSERT INTO public.audit VALUES (5, 1798584464.803065, 'admin', 'service:admin', 'model.override', 'big', 'key_876bb7de544929f4', '{"max": 0}');
INSERT INTO public.batch_results VALUES ('batch_0663cd941ceaf59fd62cffc0894d', 0, true, 1247660004987144, 0, 900);
INSERT INTO public.batch_results VALUES ('batch_0663cd941ceaf59fd62cffc0894d', 1, false, 1247660004987144, 900, 355);
INSERT INTO public.batch_results VALUES ('batch_0663cd9470dfb92bdd0b65c0db6d', 0, true, 1645985862041271, 0, 900);
INSERT INTO public.batch_results VALUES ('batch_0663cd9470dfb92bdd0b65c0db6d', 2, true, 1645985862041271, 900, 900);
INSERT INTO public.batch_work VALUES ('batch_0663cd941ceaf59fd62cffc0894d', 'm', 0, 1, 0.0041476229999943826, '[]');
INSERT INTO public.batch_work VALUES ('batch_0663cd9470dfb92bdd0b65c0db6d', 'm', 2, 2, 0.045349003000012544, '[]');
INSERT INTO public.batches VALUES ('batch_0663cd941ceaf59fd62cffc0894d', 'service:admin', 'completed', 'admin', '/v1/chat/completions', 'file-0663cd941c3fe93933b5d27c2f7f', '36500d', 'key_876bb7de544929f4', 'm', 'completed', 'null', 'null', 259, 3153600000, 1798584464, 4952184464, 1798584464, 1798584464, NULL, 1798584464, NULL, NULL, NULL, 2, 1, 1, 37, 1, 0, 0, 1798584464.7613316, false);
INSERT INTO public.batches VALUES ('batch_0663cd9470dfb92bdd0b65c0db6d', 'service:admin', 'in_progress', 'admin', '/v1/chat/completions', 'file-0663cd946f7e775d4504123b89e0', '36500d', 'key_876bb7de544929f4', 'm', NULL, 'null', NULL, 548, 3153600000, 1798584470, 4952184470, 1798584470, NULL, NULL, NULL, NULL, NULL, NULL, 4, 2, 0, 74, 2, 0, 0, NULL, false);
INSERT INTO public.blueprints VALUES ('m', 'local', '83d9d88abe28', 'gAAAAABrNDiJiRhWTvRrZ-SdV7Eme-ldc4OlOye60tjuoez-1KrdwC-G4j_8Wd65zwYxpWDnA4OsNvJv8cYyVOos527YgSsO8ZSykGvQpWfrH7YwTJvVIT_k7kaeU6Ef5xdmoPlgZXEEji7KaL_HkcWCfBDNgGlN2Y2ujJtpql3a_r89e0DrifGpK47o-HwxzVoMa0L1WG8W1H6ncG4GmNxDGu9TDQipzrb2zr1SJEXu8ctNjsbxFeT-hWWE-etkYNYtrFI8lQl1ZPXw7f7jJiry2PKWhm75Dw2RrtMcotRKXpENM13GPvYY_isOzCq4qopLKRlh8Q5UW1KZsEgORjm3v74SHYpdFVTaYzukfkP0oZ9s4pLqU1dpNrUF5k36J8Vh7ugpmAvPrkuJregnjoqInUojdUG0O5sb8yrxhfguxHJa9UFnQF0pGcoxzwDmxyBENQkW2noWFS26fgI62iXV9HnI5NN178pZvomyMu-wtZ_T2J0-lsfuiBt2q5dRSPpYPOCJpB675bLF2Rs3vJBCLQEly1qxFna0fzbal7xw1Iq-LjCGe7JEYzVyk4vZpSlXmC5j3qrGGudZzEbF5lKI9cJgkKZyZlzPuiIZp_dNXCaANiBaQJqL3ajvd3YIxTgRNlvivETRY_UobQo0QUsPbxo5-sZL4g==', 0, 1798584457.2828374, 1798584459.3987608, NULL);
INSERT INTO public.blueprints VALUES ('big', 'local', '32056b2d7789', 'gAAAAABrNDiOR-UNWH-JmJ9x9nzKTRuPrf234AuJMjGn_sV6lH4IcLzoGA6QSyzA-Jc8hbHR2r_9an4Sj-4zgTvxUfdcO9x5xu1UGomFZ8GErxyKFw-SUCrGMk1Buxb46h7rDsH5siLUgUKF51gm5bRMjNrjg8QDPlck37TQfILaCTiMQizumxjlkgbgjylDGCyQt3EQ8nNCv32ekKpFi80f1RurbPw5yF1VZTdcMHyi86HrA0Q49TkpeM5q3_Gmm0nwSs-iJj3DuO5JrFMysL9Yg4PguNU1Lw1hO2CRR2kh3FL-G_lfKJxZ-qAlAcoXvnvHrIog-um9pcmFJzvwH4MfGmXfA_C9s5yRFuXp_Dpxccj5x19kne-H-JoPaieknFdmuFup1pyr-J9DU_Z-qkGB-6rjKAwa6X_0I31-Y2L4YI_PtR7PYp2TO3vPKa6FoXRj2bap9N2948T2FCd-nofkpb3Id2KQOU3QIqZ0Drlxlgo484z6G02tWbZM5OSU_aKa4HcFf0LpIXg496PJiAHtyI9aFz8LBXUlWn-DhBQwkTyM042Mpaxn9kEv4tsdkjIR1i5Cxff6kNLAuWCN9g1pcMeI8Wo19-4n3yvJ2RMZsNeUyu9L17PDkJlaMb_7hcOYl0IWdG28It9ucgaRA3iKFsUSzl70oA==', 2, 1798584462.0878556, 1798584463.539061, NULL);
INSERT INTO public.decisions VALUES (1, 1798584457.3045404, 'start', 'm', '`replicas.min` is 1; expected ready in 60 s', 'local', 'r-09754123eee9');
INSERT INTO public.decisions VALUES (2, 1798584462.1009116, 'start', 'big', 'requests: 0 running, 1 waiting; expected ready in 60 s', 'local', 'r-831e535d6910');
INSERT INTO public.decisions VALUES (3, 1798584464.9616761, 'stop', 'big', '`replicas.max` is 0', 'local', 'r-831e535d6910');
INSERT INTO public.demand VALUES ('7a891f572871978c', 1798584465.4190838, '{"m": {"running": 0, "waiting": 0, "last_request_at": 1798584462.0382488, "missed_at": null, "confined": []}, "big": {"running": 0, "waiting": 0, "last_request_at": 1798584463.5414162, "missed_at": null, "confined": []}, "direct": {"running": 0, "waiting": 0, "last_request_at": 1798584464.54509, "missed_at": null, "confined": []}}');
INSERT INTO public.facts VALUES ('deployment', 'f390eb921e76cb04');
INSERT INTO public.facts VALUES ('override max m', '3');
INSERT INTO public.facts VALUES ('override idle m', '7200.0');
INSERT INTO public.facts VALUES ('draining cluster spare', 'yes');
INSERT INTO public.facts VALUES ('override max big', '0');
INSERT INTO public.files VALUES ('file-0663cd941c3fe93933b5d27c2f7f', 'service:admin', 'in.jsonl', 'batch', 411, 1798584464, 4952184464);
INSERT INTO public.files VALUES ('file-0663cd941ceaf59fd62cffc0894do', 'service:admin', 'batch_0663cd941ceaf59fd62cffc0894d_output.jsonl', 'batch_output', 900, 1798584464, 4952184464);
INSERT INTO public.files VALUES ('file-0663cd941ceaf59fd62cffc0894de', 'service:admin', 'batch_0663cd941ceaf59fd62cffc0894d_error.jsonl', 'batch_output', 355, 1798584464, 4952184464);
INSERT INTO public.files VALUES ('file-0663cd946f7e775d4504123b89e0', 'service:admin', 'in.jsonl', 'batch', 852, 1798584470, 4952184470);
INSERT INTO public.gateways VALUES ('a08ea4c080b8', 1798584471.026538, '{"host":"vm","pid":10359,"release":"0.1.0","data_dir":"/srv/hotpool/state","folder":"hps_b3401fc51e1f83c5fb26c54c6cfdbcc7b06fcde5f8911216","secret_key":"a8996dae4ab6af19","shares":false,"draining":false,"links":[],"epoch":2,"holds":{},"contacts":{"spare":{"problem":null,"lost_at":null,"free_nodes":null},"local":{"problem":null,"lost_at":null,"free_nodes":null}}}');
INSERT INTO public.gpu_time VALUES (1798581600, 'big', 'local', 4.904157638549805);
INSERT INTO public.keys VALUES ('key_876bb7de544929f4', '7ded81afca2f3f6dc81e2bf5c4a478f27b7a85dc071cad3dc3c54190d87e9c9e', 'admin', 'service:admin', true, '[]', 1798584453.77715, false, NULL, 'null', NULL, NULL, NULL);
INSERT INTO public.keys VALUES ('key_80239daa6f55652c', '92842d2d74a620eb361266a3eccafd9fdb1b5a921de5b7e121bc9ce3aac7fb00', 'laptop', 'globus:63fc9362-013d-4161-9cea-104b09a754b0', false, '[]', 1798584461.5384774, true, NULL, 'null', NULL, 4952184461.5384445, NULL);
INSERT INTO public.latency VALUES ('retired', 1798325100, 1, 1, 1, 0, 1);
INSERT INTO public.latency VALUES ('m', 1798584300, 1, 0, 0.004790947000003598, 0, 0);
INSERT INTO public.latency VALUES ('big', 1798584300, 1, 0, 1.5013603159999889, 1.4993773339999734, 0);
INSERT INTO public.latency VALUES ('direct', 1798584300, 6, 0, 0.8674389409999321, 0, 0);
INSERT INTO public.leader VALUES (2, 'a08ea4c080b8', 1798584479.064373);
INSERT INTO public.load VALUES (1798584300, 'big', 1, 0);
INSERT INTO public.load VALUES (1798584300, 'direct', 0, 0);
INSERT INTO public.load VALUES (1798584300, 'm', 0, 0);
INSERT INTO public.owners VALUES ('globus:63fc9362-013d-4161-9cea-104b09a754b0', 'owner@example.org', 'gAAAAABrNDiNrHp-PvLij1J37FpLpTEyuNsGxAKOSeBR2_p0_gXdnzqB9i0pDqO9Lkdse7jFq1HlkoXjbMHo1r4En0CjO5_KoKhc7TPArihhUXpAc-hwnBH5xOVmjHpFTluIKGzAKy8Ixj0zJGw_LdMMSHIkeqwCfQ==', '["00000000-0000-0000-0000-000000000064", "00000000-0000-0000-0000-000000000065"]', 1798584461.5216687, 0);
INSERT INTO public.replicas VALUES ('r-09754123eee9', 'm', 'local', 'ready', true, '', '9909', NULL, NULL, '825e12632a20b6040d5e848770a274c93a12c212b9266da2252b123ac6715c64', 1798584457.2936542, 1798584457.3273265, 1798584457.3776455, 1798584458.6674063, 1798584459.3987608, NULL, '', NULL, NULL, 4096, NULL, '83d9d88abe28', 0, NULL, NULL, false, NULL, false);
INSERT INTO public.replicas VALUES ('r-831e535d6910', 'big', 'local', 'stopped', true, 'drained', '10089', NULL, NULL, '2f09fe70046905b1ee757efe8df8e751389ffd935f50f081edf9fb8badb76210', 1798584462.0932136, 1798584462.5223088, 1798584462.5308108, 1798584463.1301289, 1798584463.539061, 1798584464.9828897, '', NULL, NULL, 4096, NULL, '32056b2d7789', 2, NULL, NULL, false, 1798584464.9828897, false);
INSERT INTO public.sessions VALUES ('7034b95eee02bb36175e8d518aa102b7a3858fe401024925bed49063677bf8af', 'service:admin', 'gAAAAABrNDiOnN9KgwsU4d-sMZTCXUnWhTfundvH7Qe2ZM2ml85XmbPHuTrhkJOa14064hWtibi4Nl_dVmgetDuZi2qde1b2r9F0rXwyQ1VuhdnV5EFw-we9mzgJPJezeZQyaJv4sZmBEUrbj1QMOVK0_-qN7l0lMg==', 4952184471.880611);
INSERT INTO public.speculation VALUES (1798502400, 'librarian', 4, 0, 1, 1, 0);
INSERT INTO public.turns VALUES ('control', 1798584453.9069684);
INSERT INTO public.usage_days VALUES ('place', 1798243200, '', '', 'retired', 'local', 'admin', 1, 0, 0, 37, 7, 1, 0, 1, 0);
INSERT INTO public.usage_days VALUES ('group', 1798243200, '', '', '', '', 'admin', 1, 0, 0, 37, 7, 1, 0, 1, 0);
INSERT INTO public.usage_days VALUES ('person', 1798243200, 'service:admin', '', '', '', 'admin', 1, 0, 0, 37, 7, 1, 0, 1, 0);
INSERT INTO public.usage_hours VALUES (1798322400, 'service:admin', '', 'retired', 'local', 'admin', 1, 0, 0, 37, 7, 1, 0, 1);
INSERT INTO public.usage_hours VALUES (1798581600, 'service:admin', '', 'big', 'local', 'admin', 1, 0, 0, 37, 7, 0, 1.4993773339999734, 0);
INSERT INTO public.usage_hours VALUES (1798581600, 'service:admin', '', 'direct', 'direct', 'admin', 6, 0, 0, 222, 22, 0, 0, 0);
INSERT INTO public.usage_hours VALUES (1798581600, 'service:admin', '', 'm', 'local', 'admin', 5, 1, 0, 148, 10, 0, 0, 0);
INSERT INTO public.usage_requests VALUES (1798325253.8472993, 'req_1', 'service:admin', 'admin', '', 'retired', 'local', '/v1/chat/completions', NULL, 200, 37, 7, false, 0, 1, 1);
INSERT INTO public.usage_requests VALUES (1798584462.0385935, 'req_756f81503ae54d286eed3319', 'service:admin', 'admin', '', 'm', 'local', '/v1/chat/completions', 'key_876bb7de544929f4', 200, 37, 7, false, 0, 0.004790947000003598, NULL);
INSERT INTO public.usage_requests VALUES (1798584463.5418508, 'req_3141c997fd28047fc2c1725e', 'service:admin', 'admin', '', 'big', 'local', '/v1/chat/completions', 'key_876bb7de544929f4', 200, 37, 7, false, 1.4993773339999734, 1.5013603159999889, NULL);
INSERT INTO public.usage_requests VALUES (1798584464.7059891, 'req_114db196a554f87cbfbdb1f1', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_876bb7de544929f4', 200, 37, 1, false, 0, 0.0041476229999943826, NULL);
INSERT INTO public.usage_requests VALUES (1798584464.7063792, 'req_2c78930a9f6a56b235d76d71', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_876bb7de544929f4', 400, 0, 0, false, 0, 0.0043539299999793, NULL);
INSERT INTO public.usage_requests VALUES (1798584464.445867, 'req_eabddb871305e19067f20dde', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_876bb7de544929f4', 200, 37, 2, false, 0, 0.8565785919999485, NULL);
INSERT INTO public.usage_requests VALUES (1798584464.4742339, 'req_eabddb871305e19067f20dde-2', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_876bb7de544929f4', 200, 37, 2, false, 0, 0.0017213820000279156, NULL);
INSERT INTO public.usage_requests VALUES (1798584464.493797, 'req_eabddb871305e19067f20dde-3', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_876bb7de544929f4', 200, 37, 7, false, 0, 0.002639189999968039, NULL);
INSERT INTO public.usage_requests VALUES (1798584464.5006218, 'req_62563bb9163f9f853ec71d93', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_876bb7de544929f4', 200, 37, 2, false, 0, 0.0023887610000201676, NULL);
INSERT INTO public.usage_requests VALUES (1798584464.5197093, 'req_62563bb9163f9f853ec71d93-2', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_876bb7de544929f4', 200, 37, 2, false, 0, 0.0024144999999862193, NULL);
INSERT INTO public.usage_requests VALUES (1798584464.5451636, 'req_62563bb9163f9f853ec71d93-3', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_876bb7de544929f4', 200, 37, 7, false, 0, 0.0016965159999813295, NULL);
INSERT INTO public.usage_requests VALUES (1798584471.4779005, 'req_c23ec58a4cb8da4821639a4b', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_876bb7de544929f4', 200, 37, 1, false, 0, 0.02262231399998882, NULL);
INSERT INTO public.usage_requests VALUES (1798584471.478269, 'req_4c370166e1a44025f4fdc82f', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_876bb7de544929f4', 200, 37, 1, false, 0, 0.022726689000023725, NULL);
SELECT pg_catalog.setval('public.audit_id_seq', 5, true);
SELECT pg_catalog.setval('public.decisions_id_seq', 3, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.batch_results
    ADD CONSTRAINT batch_results_pkey PRIMARY KEY (batch, line);
ALTER TABLE ONLY public.batch_work
    ADD CONSTRAINT batch_work_pkey PRIMARY KEY (batch, model);
ALTER TABLE ONLY public.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.blueprints
    ADD CONSTRAINT blueprints_pkey PRIMARY KEY (model, cluster, version);
ALTER TABLE ONLY public.decisions
    ADD CONSTRAINT decisions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.demand
    ADD CONSTRAINT demand_pkey PRIMARY KEY (process);
ALTER TABLE ONLY public.facts
    ADD CONSTRAINT facts_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.files
    ADD CONSTRAINT files_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.gateways
    ADD CONSTRAINT gateways_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.gpu_time
    ADD CONSTRAINT gpu_time_pkey PRIMARY KEY (hour, model, cluster);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_digest_key UNIQUE (digest);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.latency
    ADD CONSTRAINT latency_pkey PRIMARY KEY (model, "time");
ALTER TABLE ONLY public.leader
    ADD CONSTRAINT leader_pkey PRIMARY KEY (epoch);
ALTER TABLE ONLY public.load
    ADD CONSTRAINT load_pkey PRIMARY KEY ("time", model);
ALTER TABLE ONLY public.owners
    ADD CONSTRAINT owners_pkey PRIMARY KEY (person);
ALTER TABLE ONLY public.replicas
    ADD CONSTRAINT replicas_credential_digest_key UNIQUE (credential_digest);
ALTER TABLE ONLY public.replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.replicas
    ADD CONSTRAINT replicas_token_digest_key UNIQUE (token_digest);
ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.speculation
    ADD CONSTRAINT speculation_pkey PRIMARY KEY (day, agent);
ALTER TABLE ONLY public.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.usage_days
    ADD CONSTRAINT usage_days_pkey PRIMARY KEY (kind, day, person, "group", model, cluster);
ALTER TABLE ONLY public.usage_hours
    ADD CONSTRAINT usage_hours_pkey PRIMARY KEY (hour, person, "group", model, cluster);
ALTER TABLE ONLY public.usage_requests
    ADD CONSTRAINT usage_requests_pkey PRIMARY KEY ("time", id);
CREATE INDEX ix_batches_person ON public.batches USING btree (person);
CREATE INDEX ix_batches_status ON public.batches USING btree (status);
CREATE INDEX ix_decisions_time ON public.decisions USING btree ("time");
CREATE INDEX ix_files_person ON public.files USING btree (person);
CREATE INDEX ix_keys_person ON public.keys USING btree (person);
CREATE INDEX ix_keys_revoked_at ON public.keys USING btree (revoked_at);
CREATE INDEX ix_replicas_ended_at ON public.replicas USING btree (ended_at);
CREATE INDEX ix_sessions_person ON public.sessions USING btree (person);
CREATE INDEX ix_usage_hours_person ON public.usage_hours USING btree (person, hour);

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
    expires_at bigint NOT NULL,
    key_id text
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
    revoked_at double precision,
    metrics boolean DEFAULT false NOT NULL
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
CREATE TABLE public.stored_turns (
    id text NOT NULL,
    person text NOT NULL,
    key_id text,
    previous text,
    history_mark text,
    exchange_mark text,
    expires_at double precision,
    size bigint NOT NULL,
    response bytea,
    entries bytea NOT NULL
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
INSERT INTO public.alembic_version VALUES ('0008');
INSERT INTO public.audit VALUES (1, 1798590464.6473243, 'operator', 'operator', 'key.create', 'key_40ee06f15c416ca6', NULL, '{"name": "admin", "person": "service:admin", "personal": false, "admin": true}');
INSERT INTO public.audit VALUES (2, 1798590472.455221, 'owner@example.org', 'globus:17c06de6-6ac2-49ad-904d-c64e64fb4f8d', 'key.create', 'key_484e6d282d424b74', NULL, '{"name": "laptop", "person": "globus:17c06de6-6ac2-49ad-904d-c64e64fb4f8d", "personal": true, "expires_at": 4952190472.447626}');
INSERT INTO public.audit VALUES (3, 1798590476.3745425, 'admin', 'service:admin', 'model.override', 'm', 'key_40ee06f15c416ca6', '{"max": 3, "idle": 7200.0}');
INSERT INTO public.audit VALUES (4, 1798590476.390128, 'admin', 'service:admin', 'cluster.drain', 'spare', 'key_40ee06f15c416ca6', '{}');
INSERT INTO public.audit VALUES (5, 1798590476.60125, 'admin', 'service:admin', 'model.override', 'big', 'key_40ee06f15c416ca6', '{"max": 0}');
INSERT INTO public.batch_results VALUES ('batch_0663cefa71e993da601e019850b7', 0, true, 3062059356333099, 0, 900);
INSERT INTO public.batch_results VALUES ('batch_0663cefa71e993da601e019850b7', 1, false, 3062059356333099, 900, 355);
INSERT INTO public.batch_results VALUES ('batch_0663cefab7014281df38b226dd49', 0, true, 4848401499760790, 0, 900);
INSERT INTO public.batch_results VALUES ('batch_0663cefab7014281df38b226dd49', 2, true, 4848401499760790, 900, 900);
INSERT INTO public.batch_work VALUES ('batch_0663cefa71e993da601e019850b7', 'm', 0, 1, 0.0024226149998867186, '[]');
INSERT INTO public.batch_work VALUES ('batch_0663cefab7014281df38b226dd49', 'm', 2, 2, 0.013411773000370886, '[]');
INSERT INTO public.batches VALUES ('batch_0663cefa71e993da601e019850b7', 'service:admin', 'completed', 'admin', '/v1/chat/completions', 'file-0663cefa7138880103b98e821e37', '36500d', 'key_40ee06f15c416ca6', 'm', 'completed', 'null', 'null', 259, 3153600000, 1798590476, 4952190476, 1798590476, 1798590476, NULL, 1798590476, NULL, NULL, NULL, 2, 1, 1, 37, 1, 0, 0, 1798590476.567769, false);
INSERT INTO public.batches VALUES ('batch_0663cefab7014281df38b226dd49', 'service:admin', 'in_progress', 'admin', '/v1/chat/completions', 'file-0663cefab53ffb1f2a512f2b4fce', '36500d', 'key_40ee06f15c416ca6', 'm', NULL, 'null', NULL, 548, 3153600000, 1798590480, 4952190480, 1798590481, NULL, NULL, NULL, NULL, NULL, NULL, 4, 2, 0, 74, 2, 0, 0, NULL, false);
INSERT INTO public.blueprints VALUES ('m', 'local', '4c737a774e8f', 'gAAAAABrNFADe-ga-yo-6GMlJX8NqYN7BvtkENJYx_tGvo89fuQFs2F6iYTiCb8vltfoHEMzVHdIe_ok6p5ClVBTOMIQ0vlASGXa5K8PUMrsv5KjMbzPCmPvSHr85J7E3nnNRnncoNXe-56EmB3Zv4B_1xCheZR8LFLZ2Uqylrt53jUxofdpHccSAQAfMeNzmUAn_yEjA_vrFgcFFeA2lpXGSQeT0TTeT_ZleGpRwPCfwtidwH6Ec6yafyKf8jR4ebhq1r2RyA-_m5mimIV_stY7_LKmrZtqnQ4ZPNqaCqSLSdkmfYMUV02Qe87MACEzgfMlpPC6vlSd-OHeC4SctE-pkieybbj2cpWTrw7hS-46L3FPvy-aosfGOQQLG2_EI_zV_3qaYaycxKv-Iiq37lrDj0ri_-cISGCD9EMU-H1CD-z3aYIQP3HfJaht9rKlE4oLHCFl81I__VutDiA6EVNf-b-HIpRVFm6m5pF2ILCp40Bazn30BY9LM_7eEoT5MLHb2wRmJ2g_i_I6HCcnA9rXoQtZ8aQDM9G8GLg2peRjnxcZdAUSzMCJaxTuhH62pzV4HWT0YfudhD53DW897TmpVBxm3yKccVA8YguGys1mToEe3pxZObmltytgFqhMQ6dw8g4r-5w6RhakbLqrzoZ7URPO9G0zow==', 0, 1798590467.5656118, 1798590469.0667677, NULL);
INSERT INTO public.blueprints VALUES ('big', 'local', '6a2ab328608f', 'gAAAAABrNFAJ-tjMFO52LiwONi18Kushs1SuS9oE7Y_DzZ1KacA_qBwbFcMcIBo1DDnuJomrjTN7HxIO8688MM6QieFH_Pz5u8FV7QgUAz1ARCYkDNPi-063079iDkBo-Ivhwxw5bIYl7R6xLgWxZ05dQc1wTLKBNG2iKijTKh1VbzOhaZtzfK37DVYzuTCesN7JZMdSg7jIO5FFKmzDAQGhsMdFi7D6kcPfKTXtrvvnNkZ8PpOma_vfML4-E8sySh3r0w9BNduWjEKywHufjBA2_LOQKlcg8EzKsenl0rcRrGBKZ3yXKB_o_WeKxxBPBidUtAYfRWY0xgmMKOEJjxopeQReEsGjmS5xnjrQwsLfqD8qamAkn_7k16ATumtEqdAC34fPTpV_OeEeB4pT8fwSTMkcoZodues9YJ08L0EaETjgnvWc6AGbZ44o3_hAdVS18Q4Tzj3PeZZOkAeyJyjjbYj0977sYcOPKNYIq-BzDuz7oZuUv-1onY1UN_E97gCWAhUeSfLVVEBSb_V5GX1af3qVrYi8FmaYfp9aMpoKWwlPmDmMLca6pFxOWVLU8nz98JTpP-9COay6ei9ZxDrHIh0h1A_3-dc4nds5zBAYmr3FFRtlULz6F0t7e4NdlHxB34uHv-BHVJLlUpRMJB4NTCq2fT3kIA==', 2, 1798590473.4345603, 1798590475.13765, NULL);
INSERT INTO public.decisions VALUES (1, 1798590467.5970092, 'start', 'm', '`replicas.min` is 1; expected ready in 60 s', 'local', 'r-c14ddae4daa3');
INSERT INTO public.decisions VALUES (2, 1798590473.4422495, 'start', 'big', 'requests: 0 running, 1 waiting; expected ready in 60 s', 'local', 'r-e4a1e343305e');
INSERT INTO public.decisions VALUES (3, 1798590476.7615376, 'stop', 'big', '`replicas.max` is 0', 'local', 'r-e4a1e343305e');
INSERT INTO public.demand VALUES ('9f6931d9aca1e81c', 1798590477.194102, '{"m": {"running": 0, "waiting": 0, "last_request_at": 1798590472.951988, "missed_at": null, "confined": []}, "big": {"running": 0, "waiting": 0, "last_request_at": 1798590475.1422458, "missed_at": null, "confined": []}, "direct": {"running": 0, "waiting": 0, "last_request_at": 1798590476.3560216, "missed_at": null, "confined": []}}');
INSERT INTO public.facts VALUES ('deployment', '6c028dda84f36d0e');
INSERT INTO public.facts VALUES ('override max m', '3');
INSERT INTO public.facts VALUES ('override idle m', '7200.0');
INSERT INTO public.facts VALUES ('draining cluster spare', 'yes');
INSERT INTO public.facts VALUES ('override max big', '0');
INSERT INTO public.facts VALUES ('home', '{"public_url": null, "database": "7724887210896947525/5"}');
INSERT INTO public.facts VALUES ('folder', 'hps_2bda0bd1b6e9acc258a331c6d2941423bc45c895e85e1123');
INSERT INTO public.files VALUES ('file-0663cefa7138880103b98e821e37', 'service:admin', 'in.jsonl', 'batch', 411, 1798590476, 4952190476, 'key_40ee06f15c416ca6');
INSERT INTO public.files VALUES ('file-0663cefa71e993da601e019850b7o', 'service:admin', 'batch_0663cefa71e993da601e019850b7_output.jsonl', 'batch_output', 900, 1798590476, 4952190476, NULL);
INSERT INTO public.files VALUES ('file-0663cefa71e993da601e019850b7e', 'service:admin', 'batch_0663cefa71e993da601e019850b7_error.jsonl', 'batch_output', 355, 1798590476, 4952190476, NULL);
INSERT INTO public.files VALUES ('file-0663cefab53ffb1f2a512f2b4fce', 'service:admin', 'in.jsonl', 'batch', 852, 1798590480, 4952190480, 'key_40ee06f15c416ca6');
INSERT INTO public.gateways VALUES ('ae3357b3ee5d', 1798590481.847598, '{"host":"vm","pid":31332,"release":"0.2.0","data_dir":"/srv/hotpool/state","secret_key":"a8996dae4ab6af19","shares":false,"redis":"","draining":false,"links":[],"epoch":2,"holds":{},"contacts":{"spare":{"problem":null,"lost_at":null,"free_nodes":null},"local":{"problem":null,"lost_at":null,"free_nodes":null}}}');
INSERT INTO public.gpu_time VALUES (1798588800, 'big', 'local', 5.997900009155273);
INSERT INTO public.keys VALUES ('key_40ee06f15c416ca6', '188ef52274e818386faa6b37de00d2f7b2ec648009fa38cd6bc2feab997e8656', 'admin', 'service:admin', true, '[]', 1798590464.636173, false, NULL, 'null', NULL, NULL, NULL, false);
INSERT INTO public.keys VALUES ('key_484e6d282d424b74', 'cadd7ae2e3a0448f91554b8ef3cc5e7144fce467a022607a81ac5cca26c3c22b', 'laptop', 'globus:17c06de6-6ac2-49ad-904d-c64e64fb4f8d', false, '[]', 1798590472.4476533, true, NULL, 'null', NULL, 4952190472.447626, NULL, false);
INSERT INTO public.latency VALUES ('retired', 1798331100, 1, 1, 1, 0, 1);
INSERT INTO public.latency VALUES ('m', 1798590300, 1, 0, 0.0029316979998839088, 0, 0);
INSERT INTO public.latency VALUES ('big', 1798590300, 1, 0, 2.1886657840004773, 2.18522075600049, 0);
INSERT INTO public.latency VALUES ('direct', 1798590300, 7, 0, 1.0601146590006465, 0, 0);
INSERT INTO public.leader VALUES (2, 'ae3357b3ee5d', 1798590489.892695);
INSERT INTO public.load VALUES (1798590300, 'big', 1, 0);
INSERT INTO public.load VALUES (1798590300, 'direct', 0, 0);
INSERT INTO public.load VALUES (1798590300, 'm', 0, 0);
INSERT INTO public.owners VALUES ('globus:17c06de6-6ac2-49ad-904d-c64e64fb4f8d', 'owner@example.org', 'gAAAAABrNFAIK0KMep723uCJmaJEwnbHDhVkvsTjbOK19JTUAQxs3pP4szzLgBxnMe8Jbc9q0_EIU2Z-Ip3LQTbdy1UEB-u-xG1hImMrxlOWb9JFFrU-CoFLJ7axmUliTkjHYzGYTnRVoIyFfmxTM6ReD1tnXa_VuQ==', '["00000000-0000-0000-0000-000000000064", "00000000-0000-0000-0000-000000000065"]', 1798590472.429219, 0);
INSERT INTO public.replicas VALUES ('r-c14ddae4daa3', 'm', 'local', 'ready', true, '', '31132', NULL, NULL, '607aaa09099f121572177742414fbe83d77d3a534d84c4e7bdb68d15e7f277b9', 1798590467.58322, 1798590467.6220198, 1798590467.6389441, 1798590468.5277462, 1798590469.0667677, NULL, '', NULL, NULL, 4096, NULL, '4c737a774e8f', 0, NULL, NULL, false, NULL, false);
INSERT INTO public.replicas VALUES ('r-e4a1e343305e', 'big', 'local', 'stopped', true, 'drained', '31195', NULL, NULL, 'e91f4a0c4e9a8b7d19b526c414e3b38b697fd760fc33b2a54ebdb064f208258c', 1798590473.4388702, 1798590473.7570999, 1798590473.7859974, 1798590474.4434757, 1798590475.13765, 1798590476.7849474, '', NULL, NULL, 4096, NULL, '6a2ab328608f', 2, NULL, NULL, false, 1798590476.7849474, false);
INSERT INTO public.sessions VALUES ('e3e1c5c0e726dba01e0b574d4172800331e391bc76cb7cc3fe6d1fa820c33821', 'service:admin', 'gAAAAABrNFAI90ishMgKci32l-6s37L0zgOzIlz7pvgLX5AU1IOwJExnWl04Sw1O-_owu1UFw7iBxOn75XwAw1xtvVnvxxSh4O9rvORpuEuCOIRcibi9mgGBGpGh54fbah63rvpUGpkZcY268u8TgeOFJVdWKdJMAw==', 4952190482.730354);
INSERT INTO public.speculation VALUES (1798588800, 'librarian', 4, 0, 1, 1, 0);
INSERT INTO public.stored_turns VALUES ('req_b7935fb3fb7c95288160815f', 'service:admin', NULL, NULL, 'ac27dcc01026b22e95ddc7fd471e42c0c02e24562277963cf8ad6e63741105a6', 'ac27dcc01026b22e95ddc7fd471e42c0c02e24562277963cf8ad6e63741105a6', 4952190476.287345, 563, NULL, '\x5b7b22726f6c65223a22617373697374616e74222c22636f6e74656e74223a6e756c6c2c22746f6f6c5f63616c6c73223a5b7b226964223a2263686174636d706c2d746f6f6c2d61366335366166343830343434623234222c2274797065223a2266756e6374696f6e222c2266756e6374696f6e223a7b226e616d65223a22736561726368222c22617267756d656e7473223a227b5c22746f7069635c223a205c226f776c735c227d227d7d5d7d2c7b22726f6c65223a22746f6f6c222c22746f6f6c5f63616c6c5f6964223a2263686174636d706c2d746f6f6c2d61366335366166343830343434623234222c22636f6e74656e74223a227b5c227265636f7264735c223a205b5c226f776c732d315c222c205c226f776c732d325c225d7d227d2c7b22726f6c65223a22617373697374616e74222c22636f6e74656e74223a6e756c6c2c22746f6f6c5f63616c6c73223a5b7b226964223a2263686174636d706c2d746f6f6c2d63373963346437313666373634616537222c2274797065223a2266756e6374696f6e222c2266756e6374696f6e223a7b226e616d65223a226765745f7265636f7264222c22617267756d656e7473223a227b5c227265636f72645c223a205c226f776c732d315c227d227d7d5d7d2c7b22726f6c65223a22746f6f6c222c22746f6f6c5f63616c6c5f6964223a2263686174636d706c2d746f6f6c2d63373963346437313666373634616537222c22636f6e74656e74223a2254657874206f66206f776c732d31227d5d');
INSERT INTO public.stored_turns VALUES ('req_f5c47eba5ffc839c49fbd133', 'service:admin', NULL, NULL, 'ac27dcc01026b22e95ddc7fd471e42c0c02e24562277963cf8ad6e63741105a6', 'ac27dcc01026b22e95ddc7fd471e42c0c02e24562277963cf8ad6e63741105a6', 4952190476.343918, 563, NULL, '\x5b7b22726f6c65223a22617373697374616e74222c22636f6e74656e74223a6e756c6c2c22746f6f6c5f63616c6c73223a5b7b226964223a2263686174636d706c2d746f6f6c2d36643233323134323564323734633537222c2274797065223a2266756e6374696f6e222c2266756e6374696f6e223a7b226e616d65223a22736561726368222c22617267756d656e7473223a227b5c22746f7069635c223a205c22626174735c227d227d7d5d7d2c7b22726f6c65223a22746f6f6c222c22746f6f6c5f63616c6c5f6964223a2263686174636d706c2d746f6f6c2d36643233323134323564323734633537222c22636f6e74656e74223a227b5c227265636f7264735c223a205b5c22626174732d315c222c205c22626174732d325c225d7d227d2c7b22726f6c65223a22617373697374616e74222c22636f6e74656e74223a6e756c6c2c22746f6f6c5f63616c6c73223a5b7b226964223a2263686174636d706c2d746f6f6c2d33366532636362646636343634323634222c2274797065223a2266756e6374696f6e222c2266756e6374696f6e223a7b226e616d65223a226765745f7265636f7264222c22617267756d656e7473223a227b5c227265636f72645c223a205c22626174732d315c227d227d7d5d7d2c7b22726f6c65223a22746f6f6c222c22746f6f6c5f63616c6c5f6964223a2263686174636d706c2d746f6f6c2d33366532636362646636343634323634222c22636f6e74656e74223a2254657874206f6620626174732d31227d5d');
INSERT INTO public.stored_turns VALUES ('67022859fa22e73d4dd7effbbc7eb1ab6c4ac8e5d48b4403548d78116116749d', 'service:admin', NULL, NULL, NULL, NULL, NULL, 35, NULL, '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a2248656c6c6f227d5d');
INSERT INTO public.stored_turns VALUES ('resp_afb2f6131d0b5bce77ba8207', 'service:admin', NULL, '67022859fa22e73d4dd7effbbc7eb1ab6c4ac8e5d48b4403548d78116116749d', NULL, NULL, 4952190476.35635, 1374, '\x7b226964223a22726573705f616662326636313331643062356263653737626138323037222c22637265617465645f6174223a313739383137353733392c22696e636f6d706c6574655f64657461696c73223a6e756c6c2c22696e737472756374696f6e73223a6e756c6c2c226d65746164617461223a6e756c6c2c226d6f64656c223a22646972656374222c226f626a656374223a22726573706f6e7365222c226f7574707574223a5b7b226964223a226d73675f39303432633539613837626530356162222c22636f6e74656e74223a5b7b22616e6e6f746174696f6e73223a5b5d2c2274657874223a22546865206361706974616c206f66204672616e63652069732050617269732e222c2274797065223a226f75747075745f74657874222c226c6f6770726f6273223a6e756c6c7d5d2c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c2274797065223a226d657373616765222c227068617365223a6e756c6c7d5d2c22706172616c6c656c5f746f6f6c5f63616c6c73223a747275652c2274656d7065726174757265223a312e302c22746f6f6c5f63686f696365223a226e6f6e65222c22746f6f6c73223a5b5d2c22746f705f70223a312e302c226261636b67726f756e64223a66616c73652c226d61785f6f75747075745f746f6b656e73223a31362c226d61785f746f6f6c5f63616c6c73223a6e756c6c2c2270726576696f75735f726573706f6e73655f6964223a6e756c6c2c2270726f6d7074223a6e756c6c2c22726561736f6e696e67223a6e756c6c2c22736572766963655f74696572223a226175746f222c22737461747573223a22636f6d706c65746564222c2274657874223a6e756c6c2c22746f705f6c6f6770726f6273223a6e756c6c2c227472756e636174696f6e223a2264697361626c6564222c227573616765223a7b22696e7075745f746f6b656e73223a33372c22696e7075745f746f6b656e735f64657461696c73223a7b226361636865645f746f6b656e73223a302c2263616368655f77726974655f746f6b656e73223a302c22696e7075745f746f6b656e735f7065725f7475726e223a5b5d2c226361636865645f746f6b656e735f7065725f7475726e223a5b5d7d2c226f75747075745f746f6b656e73223a372c226f75747075745f746f6b656e735f64657461696c73223a7b22726561736f6e696e675f746f6b656e73223a302c22746f6f6c5f6f75747075745f746f6b656e73223a302c226f75747075745f746f6b656e735f7065725f7475726e223a5b5d2c22746f6f6c5f6f75747075745f746f6b656e735f7065725f7475726e223a5b5d7d2c22746f74616c5f746f6b656e73223a34347d2c2275736572223a6e756c6c2c2270726573656e63655f70656e616c7479223a302e302c226672657175656e63795f70656e616c7479223a302e302c226b765f7472616e736665725f706172616d73223a6e756c6c2c2265635f7472616e736665725f706172616d73223a6e756c6c2c22696e7075745f6d65737361676573223a6e756c6c2c226f75747075745f6d65737361676573223a6e756c6c7d', '\x5b7b226964223a226d73675f39303432633539613837626530356162222c22636f6e74656e74223a5b7b22616e6e6f746174696f6e73223a5b5d2c2274657874223a22546865206361706974616c206f66204672616e63652069732050617269732e222c2274797065223a226f75747075745f74657874222c226c6f6770726f6273223a6e756c6c7d5d2c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c2274797065223a226d657373616765222c227068617365223a6e756c6c7d5d');
INSERT INTO public.turns VALUES ('control', 1798590464.7773573);
INSERT INTO public.usage_days VALUES ('place', 1798329600, '', '', 'retired', 'local', 'admin', 1, 0, 0, 37, 7, 1, 0, 1, 0);
INSERT INTO public.usage_days VALUES ('group', 1798329600, '', '', '', '', 'admin', 1, 0, 0, 37, 7, 1, 0, 1, 0);
INSERT INTO public.usage_days VALUES ('person', 1798329600, 'service:admin', '', '', '', 'admin', 1, 0, 0, 37, 7, 1, 0, 1, 0);
INSERT INTO public.usage_hours VALUES (1798329600, 'service:admin', '', 'retired', 'local', 'admin', 1, 0, 0, 37, 7, 1, 0, 1);
INSERT INTO public.usage_hours VALUES (1798588800, 'service:admin', '', 'big', 'local', 'admin', 1, 0, 0, 37, 7, 0, 2.18522075600049, 0);
INSERT INTO public.usage_hours VALUES (1798588800, 'service:admin', '', 'direct', 'direct', 'admin', 7, 0, 0, 259, 29, 0, 0, 0);
INSERT INTO public.usage_hours VALUES (1798588800, 'service:admin', '', 'm', 'local', 'admin', 5, 1, 0, 148, 10, 0, 0, 0);
INSERT INTO public.usage_requests VALUES (1798331264.709923, 'req_1', 'service:admin', 'admin', '', 'retired', 'local', '/v1/chat/completions', NULL, 200, 37, 7, false, 0, 1, 1);
INSERT INTO public.usage_requests VALUES (1798590472.9522915, 'req_81114334820999b5699a7bf8', 'service:admin', 'admin', '', 'm', 'local', '/v1/chat/completions', 'key_40ee06f15c416ca6', 200, 37, 7, false, 0, 0.0029316979998839088, NULL);
INSERT INTO public.usage_requests VALUES (1798590475.1426847, 'req_178a434cf2dd3b58b4031183', 'service:admin', 'admin', '', 'big', 'local', '/v1/chat/completions', 'key_40ee06f15c416ca6', 200, 37, 7, false, 2.18522075600049, 2.1886657840004773, NULL);
INSERT INTO public.usage_requests VALUES (1798590476.5205715, 'req_e697f52f4919f2e53951f0a0', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_40ee06f15c416ca6', 200, 37, 1, false, 0, 0.0024226149998867186, NULL);
INSERT INTO public.usage_requests VALUES (1798590476.5218985, 'req_5c0006300e557f280e524e7b', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_40ee06f15c416ca6', 400, 0, 0, false, 0, 0.0035567979994084453, NULL);
INSERT INTO public.usage_requests VALUES (1798590476.2386498, 'req_b7935fb3fb7c95288160815f', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_40ee06f15c416ca6', 200, 37, 2, false, 0, 1.0481286429994725, NULL);
INSERT INTO public.usage_requests VALUES (1798590476.2699342, 'req_b7935fb3fb7c95288160815f-2', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_40ee06f15c416ca6', 200, 37, 2, false, 0, 0.0015746379995107418, NULL);
INSERT INTO public.usage_requests VALUES (1798590476.2855434, 'req_b7935fb3fb7c95288160815f-3', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_40ee06f15c416ca6', 200, 37, 7, false, 0, 0.0014840480007478618, NULL);
INSERT INTO public.usage_requests VALUES (1798590476.3007247, 'req_f5c47eba5ffc839c49fbd133', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_40ee06f15c416ca6', 200, 37, 2, false, 0, 0.0027223659999435768, NULL);
INSERT INTO public.usage_requests VALUES (1798590476.3176017, 'req_f5c47eba5ffc839c49fbd133-2', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_40ee06f15c416ca6', 200, 37, 2, false, 0, 0.0024521900004401687, NULL);
INSERT INTO public.usage_requests VALUES (1798590476.341979, 'req_f5c47eba5ffc839c49fbd133-3', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_40ee06f15c416ca6', 200, 37, 7, false, 0, 0.0016647960001137108, NULL);
INSERT INTO public.usage_requests VALUES (1798590476.3561466, 'req_afb2f6131d0b5bce77ba8207', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/responses', 'key_40ee06f15c416ca6', 200, 37, 7, false, 0, 0.002087978000417934, NULL);
INSERT INTO public.usage_requests VALUES (1798590482.2915733, 'req_2960a47775e89ccbb0655dac', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_40ee06f15c416ca6', 200, 37, 1, false, 0, 0.006543907999912335, NULL);
INSERT INTO public.usage_requests VALUES (1798590482.2920716, 'req_ef342a1cd5627f6a49898bcf', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_40ee06f15c416ca6', 200, 37, 1, false, 0, 0.006867865000458551, NULL);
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
ALTER TABLE ONLY public.stored_turns
    ADD CONSTRAINT stored_turns_pkey PRIMARY KEY (id);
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
CREATE INDEX ix_stored_turns_exchange_mark ON public.stored_turns USING btree (exchange_mark);
CREATE INDEX ix_stored_turns_expires_at ON public.stored_turns USING btree (expires_at);
CREATE INDEX ix_stored_turns_person ON public.stored_turns USING btree (person, expires_at, size);
CREATE INDEX ix_usage_hours_person ON public.usage_hours USING btree (person, hour);

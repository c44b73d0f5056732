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
INSERT INTO public.audit VALUES (1, 1798210889.2406929, 'operator', 'operator', 'key.create', 'key_947a634b96606b67', NULL, '{"name": "admin", "person": "service:admin", "personal": false, "admin": true}');
INSERT INTO public.audit VALUES (2, 1798210892.8424432, 'admin', 'service:admin', 'model.override', 'm', 'key_947a634b96606b67', '{"max": 3, "idle": 7200.0}');
INSERT INTO public.audit VALUES (3, 1798210892.859904, 'admin', 'service:admin', 'cluster.drain', 'spare', 'key_947a634b96606b67', '{}');
INSERT INTO public.batch_results VALUES ('batch_0663769981239be9158464a2937b', 0, true, 7159460677895609, 0, 900);
INSERT INTO public.batch_results VALUES ('batch_0663769981239be9158464a2937b', 1, false, 7159460677895609, 900, 355);
INSERT INTO public.batch_results VALUES ('batch_0663769984015173c80aeda7079f', 0, true, 8776063734914273, 0, 900);
INSERT INTO public.batch_results VALUES ('batch_0663769984015173c80aeda7079f', 2, true, 8776063734914273, 900, 900);
INSERT INTO public.batch_work VALUES ('batch_0663769981239be9158464a2937b', 'm', 0, 1, 0.005756012999881932, '[]');
INSERT INTO public.batch_work VALUES ('batch_0663769984015173c80aeda7079f', 'm', 2, 2, 0.012608475999968505, '[]');
INSERT INTO public.batches VALUES ('batch_0663769981239be9158464a2937b', 'service:admin', 'completed', 'admin', '/v1/chat/completions', 'file-06637699809e28d4b8f18a02d21e', '36500d', 'key_947a634b96606b67', 'm', 'completed', 'null', 'null', 259, 3153600000, 1798210892, 4951810892, 1798210892, 1798210893, NULL, 1798210893, NULL, NULL, NULL, 2, 1, 1, 37, 1, 0, 0, 1798210893.0702655, false);
INSERT INTO public.batches VALUES ('batch_0663769984015173c80aeda7079f', 'service:admin', 'in_progress', 'admin', '/v1/chat/completions', 'file-0663769983811111e50894c663c5', '36500d', 'key_947a634b96606b67', 'm', NULL, 'null', NULL, 548, 3153600000, 1798210893, 4951810893, 1798210893, NULL, NULL, NULL, NULL, NULL, NULL, 4, 2, 0, 74, 2, 0, 0, NULL, false);
INSERT INTO public.blueprints VALUES ('m', 'local', 'a017cdad7bba', 'gAAAAABrLoVLXc-1BuHuueALEmA0lkm-4kjk_Y6z_GAIPORsH3yGhdzbHDJ26OGhmnOchwx2xOZKEHyAo_xV1dW3Ultgd7aOkz1eONLkfuYTM5Cp5SQtobagkcG7IBbJwiZMwoz3iUrOTKC6QEl7gFnxZSDPPyU_0lMA7UmxyQqUoe9BpDPRQNmIMzxqRREYUdjQLwUGW7vR5GmNbWKLidHsV55_R7rJ2U8MSaBnHCwKVB627B5frruyfeibsqBXCOmiTzUkPobEqpPBHlOZRi0DauvLMzjSB_aAnPhS2Q9hD2LwVEBzjcfH3_sBSIKFpNYegWuOvMGGJq-m-GW664fN3XOXbUp3r29MSKDIQj7Xb2-VQSMEgLRMNAa4ybITz92OdBFypZRLWf62VgA2804SmCvi7p5Hv9giFwBgOi-svcpRDxQCjUXeurON1V6Q4kwSLKIJKdKsCCtVMi4InDwjQHmsVGg7HlyS7ra7FD5IpLOJQJ7pKBCzn828Uu0IYOUv4TstavFlDoCGWMfxBcbZp1xU4Ahdmu6l9QnRbwL34SKaCxb0j7MPfZbk_NqX9Kcf_fXoEJQ1FpkekEEBjK4nr3h3I6DJP3H_CMsbZsg9WShQHvZiqBRaGurWbFa6D7HqFIGv-OqqpqA_CH82XNducpnq_vUJAw==', 0, 1798210891.687455, 1798210892.8113089, NULL);
INSERT INTO public.decisions VALUES (1, 1798210891.6955793, 'start', 'm', '`replicas.min` is 1; expected ready in 60 s', 'local', 'r-64cb804e6e5c');
INSERT INTO public.demand VALUES ('c9e439bf1d1fad92', 1798210893.5759034, '{"m": {"running": 0, "waiting": 0, "last_request_at": 1798210892.8323536, "missed_at": null, "confined": []}}');
INSERT INTO public.facts VALUES ('deployment', 'a52421bb696a2fe2');
INSERT INTO public.facts VALUES ('override max m', '3');
INSERT INTO public.facts VALUES ('override idle m', '7200.0');
INSERT INTO public.facts VALUES ('draining cluster spare', 'yes');
INSERT INTO public.files VALUES ('file-06637699809e28d4b8f18a02d21e', 'service:admin', 'in.jsonl', 'batch', 411, 1798210892, 4951810892);
INSERT INTO public.files VALUES ('file-0663769981239be9158464a2937bo', 'service:admin', 'batch_0663769981239be9158464a2937b_output.jsonl', 'batch_output', 900, 1798210893, 4951810893);
INSERT INTO public.files VALUES ('file-0663769981239be9158464a2937be', 'service:admin', 'batch_0663769981239be9158464a2937b_error.jsonl', 'batch_output', 355, 1798210893, 4951810893);
INSERT INTO public.files VALUES ('file-0663769983811111e50894c663c5', 'service:admin', 'in.jsonl', 'batch', 852, 1798210893, 4951810893);
INSERT INTO public.keys VALUES ('key_947a634b96606b67', '653d34e925ce2726108b7f5352dc00939a9f6075721a7bb69fd08625e216137d', 'admin', 'service:admin', true, '[]', 1798210889.229563, false, NULL, 'null', NULL, NULL, NULL);
INSERT INTO public.latency VALUES ('m', 1798210800, 1, 0, 0.002717541999572859, 0, 0);
INSERT INTO public.leader VALUES (1, '92dd934896e6', 0);
INSERT INTO public.load VALUES (1798210800, 'm', 0, 0);
INSERT INTO public.replicas VALUES ('r-64cb804e6e5c', 'm', 'local', 'ready', true, '', '25903', NULL, NULL, '6f97aebee9c245af6cf76e49b5e405eca1570b0b935d38c20447016610a596ff', 1798210891.6919122, 1798210891.7064033, 1798210891.717006, 1798210892.387351, 1798210892.8113089, NULL, '', NULL, NULL, 4096, NULL, 'a017cdad7bba', 0, NULL, NULL, false, NULL, false);
INSERT INTO public.usage_hours VALUES (1798210800, 'service:admin', '', 'm', 'local', 'admin', 5, 1, 0, 148, 10, 0, 0, 0);
INSERT INTO public.usage_requests VALUES (1798210893.0153675, 'req_eda558670748763b1aa8d847', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_947a634b96606b67', 200, 37, 1, false, 0, 0.005756012999881932, NULL);
INSERT INTO public.usage_requests VALUES (1798210893.0156329, 'req_f93e58bded546ca7a9005582', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_947a634b96606b67', 400, 0, 0, false, 0, 0.0058959110001524095, NULL);
INSERT INTO public.usage_requests VALUES (1798210893.1673968, 'req_330613d48545fcaa5ba37b3f', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_947a634b96606b67', 200, 37, 1, false, 0, 0.00504077799996594, NULL);
INSERT INTO public.usage_requests VALUES (1798210893.1701233, 'req_72e7c2bbd6f926ea6aa6d25c', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_947a634b96606b67', 200, 37, 1, false, 0, 0.007567698000002565, NULL);
INSERT INTO public.usage_requests VALUES (1798210892.832642, 'req_ef8d31f1b5433b01863e7ca7', 'service:admin', 'admin', '', 'm', 'local', '/v1/chat/completions', 'key_947a634b96606b67', 200, 37, 7, false, 0, 0.002717541999572859, NULL);
SELECT pg_catalog.setval('public.audit_id_seq', 3, true);
SELECT pg_catalog.setval('public.decisions_id_seq', 1, true);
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

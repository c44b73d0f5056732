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
CREATE TABLE public.turns (
    key text NOT NULL,
    last_at double precision NOT NULL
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
INSERT INTO public.alembic_version VALUES ('0005');
INSERT INTO public.audit VALUES (1, 1798210889.6399162, 'operator', 'operator', 'key.create', 'key_9ea8550c22403dee', NULL, '{"name": "admin", "person": "service:admin", "personal": false, "admin": true}');
INSERT INTO public.audit VALUES (2, 1798210893.0378232, 'admin', 'service:admin', 'model.override', 'm', 'key_9ea8550c22403dee', '{"max": 3, "idle": 7200.0}');
INSERT INTO public.audit VALUES (3, 1798210893.0532792, 'admin', 'service:admin', 'cluster.drain', 'spare', 'key_9ea8550c22403dee', '{}');
INSERT INTO public.batch_results VALUES ('batch_06637699849d03ca231046afa8e1', 0, true, 4250741383496751, 0, 900);
INSERT INTO public.batch_results VALUES ('batch_06637699849d03ca231046afa8e1', 1, false, 4250741383496751, 900, 355);
INSERT INTO public.batch_results VALUES ('batch_06637699878c368c04af2282ebce', 0, true, 1194350063060202, 0, 900);
INSERT INTO public.batch_results VALUES ('batch_06637699878c368c04af2282ebce', 2, true, 1194350063060202, 900, 900);
INSERT INTO public.batch_work VALUES ('batch_06637699849d03ca231046afa8e1', 'm', 0, 1, 0.0033120170000984217, '[]');
INSERT INTO public.batch_work VALUES ('batch_06637699878c368c04af2282ebce', 'm', 2, 2, 0.012277925000034884, '[]');
INSERT INTO public.batches VALUES ('batch_06637699849d03ca231046afa8e1', 'service:admin', 'completed', 'admin', '/v1/chat/completions', 'file-0663769983d48b5e117a18d1ace8', '36500d', 'key_9ea8550c22403dee', 'm', 'completed', 'null', 'null', 259, 3153600000, 1798210893, 4951810893, 1798210893, 1798210893, NULL, 1798210893, NULL, NULL, NULL, 2, 1, 1, 37, 1, 0, 0, 1798210893.2756112, false);
INSERT INTO public.batches VALUES ('batch_06637699878c368c04af2282ebce', 'service:admin', 'in_progress', 'admin', '/v1/chat/completions', 'file-06637699870a71b1bc7678b44f38', '36500d', 'key_9ea8550c22403dee', 'm', NULL, 'null', NULL, 548, 3153600000, 1798210893, 4951810893, 1798210893, NULL, NULL, NULL, NULL, NULL, NULL, 4, 2, 0, 74, 2, 0, 0, NULL, false);
INSERT INTO public.blueprints VALUES ('m', 'local', 'fa4122c5263b', 'gAAAAABrLoVL5Xvm_8MkUp7LXOR4iciIs6RN7LQvHtybXKbqG4qIGDPhyFbb1r9uHNAwsVb2l1KTmUswvw5IWTsouCJjMFJLnPBBIKsGRDGyfFbrIPeVyeyL2gBsPSl9t3HHikKhYnZkVNTGibX0JlUY_f9j2Z18noDoL-pDm8K9h4AvhVZCFj8SEcoTfxYErx83ty_KgGaVaKt5iOaado_k2wdcVcxqDPMWt_Jk50IT7f68xzKeh1_-SZQ5GOHFEhmgpSZuuqwPjecyLKYJDznNavHW6ijMzUA8oiBri_zNVOwGaT-PmWRHu_HEBfk6jTI0n9W2sCTDFSHuDAe-7pun7Ri_uaSYOAG1I_hulVOaXdH0qEnW3Xr-1D2wOka2Qop1pX5D7SVNHA6mkHk-QhkLABbe73ymbB-QJCf8PU0DhVwv80AchnQf9qfwZjCE79jBOouMSptLroMlldahXFqjGjsyrVazLzw8Ofky6_Cu26BeEHTiHjs8peR8pR6yvqK-VGmWRAFIMm4IfXRt7cKkGBcQlV-O2IxI2DZAyJTiSztjioSW7g2QwjUQps_K7MTtOtmPd89mXUUMI5LFATYETfiDeBfDqKGJbWKp_TySepUlRVTea3OoqdVV3CddDilzwSDq7lREeXdKV9QHwsnaPbYStGjlDw==', 0, 1798210891.9057422, 1798210893.0091348, NULL);
INSERT INTO public.decisions VALUES (1, 1798210891.9203804, 'start', 'm', '`replicas.min` is 1; expected ready in 60 s', 'local', 'r-6762ed6233c8');
INSERT INTO public.demand VALUES ('49d8aca290f11470', 1798210893.8638623, '{"m": {"running": 0, "waiting": 0, "last_request_at": 1798210893.031721, "missed_at": null, "confined": []}}');
INSERT INTO public.facts VALUES ('deployment', '56d8aa3ee65b51ba');
INSERT INTO public.facts VALUES ('override max m', '3');
INSERT INTO public.facts VALUES ('override idle m', '7200.0');
INSERT INTO public.facts VALUES ('draining cluster spare', 'yes');
INSERT INTO public.files VALUES ('file-0663769983d48b5e117a18d1ace8', 'service:admin', 'in.jsonl', 'batch', 411, 1798210893, 4951810893);
INSERT INTO public.files VALUES ('file-06637699849d03ca231046afa8e1o', 'service:admin', 'batch_06637699849d03ca231046afa8e1_output.jsonl', 'batch_output', 900, 1798210893, 4951810893);
INSERT INTO public.files VALUES ('file-06637699849d03ca231046afa8e1e', 'service:admin', 'batch_06637699849d03ca231046afa8e1_error.jsonl', 'batch_output', 355, 1798210893, 4951810893);
INSERT INTO public.files VALUES ('file-06637699870a71b1bc7678b44f38', 'service:admin', 'in.jsonl', 'batch', 852, 1798210893, 4951810893);
INSERT INTO public.keys VALUES ('key_9ea8550c22403dee', '1971e69722c9479778a64e76f3448847b05a111ea862a3e0e2392b72835f59af', 'admin', 'service:admin', true, '[]', 1798210889.6348941, false, NULL, 'null', NULL, NULL, NULL);
INSERT INTO public.load VALUES (1798210800, 'm', 0, 0);
INSERT INTO public.replicas VALUES ('r-6762ed6233c8', 'm', 'local', 'ready', true, '', '25917', NULL, NULL, 'c3e43b844714d7bbfddf9ed36161c82404d3aa683391a646fcfa1fcb7a33deb3', 1798210891.914331, 1798210891.933612, 1798210891.9490144, 1798210892.5825553, 1798210893.0091348, NULL, '', NULL, NULL, 4096, NULL, 'fa4122c5263b', 0, NULL, NULL, false, NULL, false);
INSERT INTO public.usage_hours VALUES (1798210800, 'service:admin', '', 'm', 'local', 'admin', 5, 1, 0, 148, 10, 0, 0, 0);
INSERT INTO public.usage_requests VALUES (1798210893.2262597, 'req_b6c8970449fd74c6b2253b6b', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_9ea8550c22403dee', 200, 37, 1, false, 0, 0.0033120170000984217, NULL);
INSERT INTO public.usage_requests VALUES (1798210893.2279196, 'req_c2db38dd04ac94a0d07b8c72', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_9ea8550c22403dee', 400, 0, 0, false, 0, 0.004855672999838134, NULL);
INSERT INTO public.usage_requests VALUES (1798210893.4185538, 'req_395ef455f4e71a8f5657a6d1', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_9ea8550c22403dee', 200, 37, 1, false, 0, 0.005463647999931709, NULL);
INSERT INTO public.usage_requests VALUES (1798210893.4202683, 'req_c82952484075f8b53d698620', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_9ea8550c22403dee', 200, 37, 1, false, 0, 0.006814277000103175, NULL);
INSERT INTO public.usage_requests VALUES (1798210893.031959, 'req_83eb7be0dcc28f5d82a03e1b', 'service:admin', 'admin', '', 'm', 'local', '/v1/chat/completions', 'key_9ea8550c22403dee', 200, 37, 7, false, 0, 0.0023537009997198766, NULL);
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
ALTER TABLE ONLY public.gpu_time
    ADD CONSTRAINT gpu_time_pkey PRIMARY KEY (hour, model, cluster);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_digest_key UNIQUE (digest);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (id);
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
ALTER TABLE ONLY public.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (key);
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
CREATE INDEX ix_usage_hours_person ON public.usage_hours USING btree (person, hour);

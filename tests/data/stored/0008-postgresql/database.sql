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
INSERT INTO public.audit VALUES (1, 1798587626.6572707, 'operator', 'operator', 'key.create', 'key_048bcc14275816cf', NULL, '{"name": "admin", "person": "service:admin", "personal": false, "admin": true}');
INSERT INTO public.audit VALUES (2, 1798587633.856019, 'owner@example.org', 'globus:27618ca0-520f-45d8-8ee2-28ef059fd269', 'key.create', 'key_c439596f8695ea39', NULL, '{"name": "laptop", "person": "globus:27618ca0-520f-45d8-8ee2-28ef059fd269", "personal": true, "expires_at": 4952187633.844917}');
INSERT INTO public.audit VALUES (3, 1798587637.4026206, 'admin', 'service:admin', 'model.override', 'm', 'key_048bcc14275816cf', '{"max": 3, "idle": 7200.0}');
INSERT INTO public.audit VALUES (4, 1798587637.4193797, 'admin', 'service:admin', 'cluster.drain', 'spare', 'key_048bcc14275816cf', '{}');
INSERT INTO public.audit VALUES (5, 1798587637.6382618, 'admin', 'service:admin', 'model.override', 'big', 'key_048bcc14275816cf', '{"max": 0}');
INSERT INTO public.batch_results VALUES ('batch_0663ce513a98c616488e8786328b', 0, true, 5959702891387680, 0, 900);
INSERT INTO public.batch_results VALUES ('batch_0663ce513a98c616488e8786328b', 1, false, 5959702891387680, 900, 355);
INSERT INTO public.batch_results VALUES ('batch_0663ce518e38b5c76c2a89c6bbf3', 0, true, 7279230528065860, 0, 900);
INSERT INTO public.batch_results VALUES ('batch_0663ce518e38b5c76c2a89c6bbf3', 2, true, 7279230528065860, 900, 900);
INSERT INTO public.batch_work VALUES ('batch_0663ce513a98c616488e8786328b', 'm', 0, 1, 0.003773733999878459, '[]');
INSERT INTO public.batch_work VALUES ('batch_0663ce518e38b5c76c2a89c6bbf3', 'm', 2, 2, 0.02265379300024506, '[]');
INSERT INTO public.batches VALUES ('batch_0663ce513a98c616488e8786328b', 'service:admin', 'completed', 'admin', '/v1/chat/completions', 'file-0663ce5139f7f0d0b73e4c56e7b7', '36500d', 'key_048bcc14275816cf', 'm', 'completed', 'null', 'null', 259, 3153600000, 1798587637, 4952187637, 1798587637, 1798587637, NULL, 1798587637, NULL, NULL, NULL, 2, 1, 1, 37, 1, 0, 0, 1798587637.5838673, false);
INSERT INTO public.batches VALUES ('batch_0663ce518e38b5c76c2a89c6bbf3', 'service:admin', 'in_progress', 'admin', '/v1/chat/completions', 'file-0663ce518cb49aad54009381b9bd', '36500d', 'key_048bcc14275816cf', 'm', NULL, 'null', NULL, 548, 3153600000, 1798587642, 4952187642, 1798587642, NULL, NULL, NULL, NULL, NULL, NULL, 4, 2, 0, 74, 2, 0, 0, NULL, false);
INSERT INTO public.blueprints VALUES ('m', 'local', '981255ac4256', 'gAAAAABrNETtde8ql18rwTkupK40zv-sDV_wNioS9WvvzeBDaMPsuWk6YEoytuJyCWKZoy1uJaq_B4pWptjQV_OI8-bAbqJ5AB9Yji3CKOv--sHQjHVhNFfoBm3DmwYJUYBQrYlNLtjiVCLQcbDwVJ_KGuDORSVm6JMw5QPlKwG9MoFtZCEORtjWeI2H8J9CMUj42bdyjyxn6wDSpPXctIML6U2PfmuH67PurQtuwypuXOTXYWqOr6CN4wzIm23dy1FwPruYd2UP9TDVL_Ty3uichDpD51z0nHwXXGZDSnalH0Sk-WzoG7ESOKaqrciACz51yBCEAy60blSE2NdD2lpTtb65tf4m6ru9t7YY-E9nVVXDwW9v1mWsKczIkQUlvPvyDNRM46xrJ0Ye9q1CULm8mMDZQnL_MihcLbh4JyzKVXoaDweo_LkgogyNilhR9mBIs-HpbHuidy2ZJYRqqW3cjiJNeN-eMj8JYP_VbxcSRiDpAp2jT5--gWfbtLUohTbofWLbKWsM0Qo5esGVrsIPMMZxNzFHtdFzr5LMXWuOMsS3Y6533lCLWU5PJkOGtI1DpG8GOgkaeV_x0DH72qTKpHzYRTxg_twN82AEZBybX8UTXxZaYLQUrQdZa4HAGvLHJDWmAeMNmqKF9w7VWbTsCmmxr-ld-A==', 0, 1798587629.511195, 1798587630.6453276, NULL);
INSERT INTO public.blueprints VALUES ('big', 'local', 'e3620b79f972', 'gAAAAABrNETyBpcg0OhQmLP10vJgSu_SO7ioQpFiqxA7cIKjAvelqMp903vBfvDJbh6hSq0YiKjVoKRUqg53IcuoKWcuQgcPpjBHy1_O2ZXmTJDwgcmUdUxMa1HKAOOp_o9mann9C7YzndJr6gOke765MXfxst0cgMXexsHxGCNfiXGP84Y3w0NCnWLGGPPWUpf0JrO5jNwz40Gw7yjEXkd-_F_rYcUMyovoVModKFx-UHlx8gHImUNWUKiSO79roucsbTJ4QecvXEn5QMoTijSZM2lAWk14HB_9XV8L7SUj9O4569X5cCGjJLumvacIvsejFZ-n-n9ff1oTAUlUndGaRZSV2BTcuXsYGGNM6shlck-saUmyOmpgIQNQyD8QCzmtbXz8h51_SUCnCyajdbbPPHb1RjdrcXO1h81UQvxHQFT6b6wqZydnEsNpfiKmR7to7dEMCSYC8AzP0bWDTlg7c3ZotRQnFirVeoSKaGom4WGeK1jVr7iKxVlCrKJj2xr3RQdt_w77Z-sO6by-E_RElNWy8uBMCN4gVxIlDYHdthU-DqVprW-HV9nI-lIiqMP4Ayt6b6bkW1LBpwxs5WHmOUeDOGCfIt44mgFE4ua-Oze-yqMCKnSUmx7S01QDsy5mf8oO-jNwnA6C540_nuMIYH7DN2iHiA==', 2, 1798587634.7056894, 1798587636.4108918, NULL);
INSERT INTO public.decisions VALUES (1, 1798587629.5223174, 'start', 'm', '`replicas.min` is 1; expected ready in 60 s', 'local', 'r-19f6b50302ac');
INSERT INTO public.decisions VALUES (2, 1798587634.714635, 'start', 'big', 'requests: 0 running, 1 waiting; expected ready in 60 s', 'local', 'r-6ea490e55fb7');
INSERT INTO public.decisions VALUES (3, 1798587637.795748, 'stop', 'big', '`replicas.max` is 0', 'local', 'r-6ea490e55fb7');
INSERT INTO public.demand VALUES ('218a9307267bec76', 1798587637.4018745, '{"m": {"running": 0, "waiting": 0, "last_request_at": 1798587634.6441543, "missed_at": null, "confined": []}, "big": {"running": 0, "waiting": 0, "last_request_at": 1798587636.4140053, "missed_at": null, "confined": []}, "direct": {"running": 0, "waiting": 0, "last_request_at": 1798587637.3890455, "missed_at": null, "confined": []}}');
INSERT INTO public.facts VALUES ('deployment', 'ae6de843120b1995');
INSERT INTO public.facts VALUES ('override max m', '3');
INSERT INTO public.facts VALUES ('override idle m', '7200.0');
INSERT INTO public.facts VALUES ('draining cluster spare', 'yes');
INSERT INTO public.facts VALUES ('override max big', '0');
INSERT INTO public.facts VALUES ('home', '{"public_url": null, "database": "7724875022786692555/5"}');
INSERT INTO public.facts VALUES ('folder', 'hps_c9c1b727b76776a959b415f99acc8393702fdc52c1088a9e');
INSERT INTO public.files VALUES ('file-0663ce5139f7f0d0b73e4c56e7b7', 'service:admin', 'in.jsonl', 'batch', 411, 1798587637, 4952187637, 'key_048bcc14275816cf');
INSERT INTO public.files VALUES ('file-0663ce513a98c616488e8786328bo', 'service:admin', 'batch_0663ce513a98c616488e8786328b_output.jsonl', 'batch_output', 900, 1798587637, 4952187637, NULL);
INSERT INTO public.files VALUES ('file-0663ce513a98c616488e8786328be', 'service:admin', 'batch_0663ce513a98c616488e8786328b_error.jsonl', 'batch_output', 355, 1798587637, 4952187637, NULL);
INSERT INTO public.files VALUES ('file-0663ce518cb49aad54009381b9bd', 'service:admin', 'in.jsonl', 'batch', 852, 1798587642, 4952187642, 'key_048bcc14275816cf');
INSERT INTO public.gateways VALUES ('a869fe2c3e47', 1798587644.853317, '{"host":"vm","pid":22335,"release":"0.1.0","data_dir":"/srv/hotpool/state","secret_key":"a8996dae4ab6af19","shares":false,"redis":"","draining":false,"links":[],"epoch":2,"holds":{},"contacts":{"local":{"problem":null,"lost_at":null,"free_nodes":null},"spare":{"problem":null,"lost_at":null,"free_nodes":null}}}');
INSERT INTO public.gpu_time VALUES (1798585200, 'big', 'local', 5.408406734466553);
INSERT INTO public.keys VALUES ('key_048bcc14275816cf', 'a0093b76a979a2fde5421ae5f8a22ba68e11ebd462fb8ee363d107ac2be3a6e2', 'admin', 'service:admin', true, '[]', 1798587626.6496172, false, NULL, 'null', NULL, NULL, NULL, false);
INSERT INTO public.keys VALUES ('key_c439596f8695ea39', '1337fec8050d2f92ceb0c50e787c4da0550a5f90195ad30c79f8159a3266fbe3', 'laptop', 'globus:27618ca0-520f-45d8-8ee2-28ef059fd269', false, '[]', 1798587633.8449712, true, NULL, 'null', NULL, 4952187633.844917, NULL, false);
INSERT INTO public.latency VALUES ('retired', 1798328400, 1, 1, 1, 0, 1);
INSERT INTO public.latency VALUES ('m', 1798587600, 1, 0, 0.003434058000038931, 0, 0);
INSERT INTO public.latency VALUES ('big', 1798587600, 1, 0, 1.7681412819997604, 1.7653242989999853, 0);
INSERT INTO public.latency VALUES ('direct', 1798587600, 7, 0, 0.8348949329997595, 0, 0);
INSERT INTO public.leader VALUES (2, 'a869fe2c3e47', 1798587652.894904);
INSERT INTO public.load VALUES (1798587600, 'big', 1, 0);
INSERT INTO public.load VALUES (1798587600, 'direct', 0, 0);
INSERT INTO public.load VALUES (1798587600, 'm', 0, 0);
INSERT INTO public.owners VALUES ('globus:27618ca0-520f-45d8-8ee2-28ef059fd269', 'owner@example.org', 'gAAAAABrNETx6v7aAKIxdu7En0RldT1WnqUnULdMo9FfxIo4YDkR-WUmajNnjFGokcWGN5GIrnvLG0fAaBLohSeDqX-9XY5HSY4dFIGsMr_-s8YFSF0Uk5DI1TmDg6T2AemN-hChCQ51DF1rY22sgA2DMoQj6-_IYQ==', '["00000000-0000-0000-0000-000000000064", "00000000-0000-0000-0000-000000000065"]', 1798587633.8313446, 0);
INSERT INTO public.replicas VALUES ('r-19f6b50302ac', 'm', 'local', 'ready', true, '', '22013', NULL, NULL, 'c4affb36df5fbb274c1a3936537b5f7a030c48cf55920a61d5735ac62e05c226', 1798587629.5172362, 1798587629.5314527, 1798587629.546917, 1798587630.1022232, 1798587630.6453276, NULL, '', NULL, NULL, 4096, NULL, '981255ac4256', 0, NULL, NULL, false, NULL, false);
INSERT INTO public.replicas VALUES ('r-6ea490e55fb7', 'big', 'local', 'stopped', true, 'drained', '22110', NULL, NULL, 'e028335879a6ad3b531b691d4a756d105d242d63f907c124b6b78419de43abf4', 1798587634.710044, 1798587635.1135244, 1798587635.1237314, 1798587635.8732965, 1798587636.4108918, 1798587637.8279347, '', NULL, NULL, 4096, NULL, 'e3620b79f972', 2, NULL, NULL, false, 1798587637.8279347, false);
INSERT INTO public.sessions VALUES ('32dd960b69ee5ca5da52434a3dbec2ba32cc5bb7232ebb6df876c9a75339e188', 'service:admin', 'gAAAAABrNETyg1U6X24x97YCgwQvf5jLzzb5NvZZzXwiYNWr5xn1ZWlr4b1nE0S32hgFsxd3fA3UqHmQYEJPw2OlCrhMlWXcP5GyI4lxISymyJ8tXovgt_vYOGFRy-ntdiKuEuAcC5ufnOAyWb2qDN7UL56B0D0lew==', 4952187645.272104);
INSERT INTO public.speculation VALUES (1798502400, 'librarian', 4, 0, 1, 1, 0);
INSERT INTO public.stored_turns VALUES ('req_a1b5d8ef6a64fc5e3ba1c993', 'service:admin', 'key_048bcc14275816cf', NULL, 'ac27dcc01026b22e95ddc7fd471e42c0c02e24562277963cf8ad6e63741105a6', '89a31c1755358e2070710bfe1b57161612958889b916c1b7a53d74d5e6e929a4', 4952187637.31368, 563, NULL, '\x5b7b22726f6c65223a22617373697374616e74222c22636f6e74656e74223a6e756c6c2c22746f6f6c5f63616c6c73223a5b7b226964223a2263686174636d706c2d746f6f6c2d66313663626339366464353134353632222c2274797065223a2266756e6374696f6e222c2266756e6374696f6e223a7b226e616d65223a22736561726368222c22617267756d656e7473223a227b5c22746f7069635c223a205c226f776c735c227d227d7d5d7d2c7b22726f6c65223a22746f6f6c222c22746f6f6c5f63616c6c5f6964223a2263686174636d706c2d746f6f6c2d66313663626339366464353134353632222c22636f6e74656e74223a227b5c227265636f7264735c223a205b5c226f776c732d315c222c205c226f776c732d325c225d7d227d2c7b22726f6c65223a22617373697374616e74222c22636f6e74656e74223a6e756c6c2c22746f6f6c5f63616c6c73223a5b7b226964223a2263686174636d706c2d746f6f6c2d63303265313564353632356234656435222c2274797065223a2266756e6374696f6e222c2266756e6374696f6e223a7b226e616d65223a226765745f7265636f7264222c22617267756d656e7473223a227b5c227265636f72645c223a205c226f776c732d315c227d227d7d5d7d2c7b22726f6c65223a22746f6f6c222c22746f6f6c5f63616c6c5f6964223a2263686174636d706c2d746f6f6c2d63303265313564353632356234656435222c22636f6e74656e74223a2254657874206f66206f776c732d31227d5d');
INSERT INTO public.stored_turns VALUES ('req_56f6a723a29b4ab151c999ab', 'service:admin', 'key_048bcc14275816cf', NULL, 'ac27dcc01026b22e95ddc7fd471e42c0c02e24562277963cf8ad6e63741105a6', '89a31c1755358e2070710bfe1b57161612958889b916c1b7a53d74d5e6e929a4', 4952187637.380081, 563, NULL, '\x5b7b22726f6c65223a22617373697374616e74222c22636f6e74656e74223a6e756c6c2c22746f6f6c5f63616c6c73223a5b7b226964223a2263686174636d706c2d746f6f6c2d35343766666164666134666234626531222c2274797065223a2266756e6374696f6e222c2266756e6374696f6e223a7b226e616d65223a22736561726368222c22617267756d656e7473223a227b5c22746f7069635c223a205c22626174735c227d227d7d5d7d2c7b22726f6c65223a22746f6f6c222c22746f6f6c5f63616c6c5f6964223a2263686174636d706c2d746f6f6c2d35343766666164666134666234626531222c22636f6e74656e74223a227b5c227265636f7264735c223a205b5c22626174732d315c222c205c22626174732d325c225d7d227d2c7b22726f6c65223a22617373697374616e74222c22636f6e74656e74223a6e756c6c2c22746f6f6c5f63616c6c73223a5b7b226964223a2263686174636d706c2d746f6f6c2d36333465666339383761613134343962222c2274797065223a2266756e6374696f6e222c2266756e6374696f6e223a7b226e616d65223a226765745f7265636f7264222c22617267756d656e7473223a227b5c227265636f72645c223a205c22626174732d315c227d227d7d5d7d2c7b22726f6c65223a22746f6f6c222c22746f6f6c5f63616c6c5f6964223a2263686174636d706c2d746f6f6c2d36333465666339383761613134343962222c22636f6e74656e74223a2254657874206f6620626174732d31227d5d');
INSERT INTO public.stored_turns VALUES ('67022859fa22e73d4dd7effbbc7eb1ab6c4ac8e5d48b4403548d78116116749d', 'service:admin', 'key_048bcc14275816cf', NULL, NULL, NULL, NULL, 35, NULL, '\x5b7b22726f6c65223a2275736572222c22636f6e74656e74223a2248656c6c6f227d5d');
INSERT INTO public.stored_turns VALUES ('resp_210b9819c0be07fda3838f7c', 'service:admin', 'key_048bcc14275816cf', '67022859fa22e73d4dd7effbbc7eb1ab6c4ac8e5d48b4403548d78116116749d', NULL, NULL, 4952187637.389355, 1374, '\x7b226964223a22726573705f323130623938313963306265303766646133383338663763222c22637265617465645f6174223a313739383137353733392c22696e636f6d706c6574655f64657461696c73223a6e756c6c2c22696e737472756374696f6e73223a6e756c6c2c226d65746164617461223a6e756c6c2c226d6f64656c223a22646972656374222c226f626a656374223a22726573706f6e7365222c226f7574707574223a5b7b226964223a226d73675f39303432633539613837626530356162222c22636f6e74656e74223a5b7b22616e6e6f746174696f6e73223a5b5d2c2274657874223a22546865206361706974616c206f66204672616e63652069732050617269732e222c2274797065223a226f75747075745f74657874222c226c6f6770726f6273223a6e756c6c7d5d2c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c2274797065223a226d657373616765222c227068617365223a6e756c6c7d5d2c22706172616c6c656c5f746f6f6c5f63616c6c73223a747275652c2274656d7065726174757265223a312e302c22746f6f6c5f63686f696365223a226e6f6e65222c22746f6f6c73223a5b5d2c22746f705f70223a312e302c226261636b67726f756e64223a66616c73652c226d61785f6f75747075745f746f6b656e73223a31362c226d61785f746f6f6c5f63616c6c73223a6e756c6c2c2270726576696f75735f726573706f6e73655f6964223a6e756c6c2c2270726f6d7074223a6e756c6c2c22726561736f6e696e67223a6e756c6c2c22736572766963655f74696572223a226175746f222c22737461747573223a22636f6d706c65746564222c2274657874223a6e756c6c2c22746f705f6c6f6770726f6273223a6e756c6c2c227472756e636174696f6e223a2264697361626c6564222c227573616765223a7b22696e7075745f746f6b656e73223a33372c22696e7075745f746f6b656e735f64657461696c73223a7b226361636865645f746f6b656e73223a302c2263616368655f77726974655f746f6b656e73223a302c22696e7075745f746f6b656e735f7065725f7475726e223a5b5d2c226361636865645f746f6b656e735f7065725f7475726e223a5b5d7d2c226f75747075745f746f6b656e73223a372c226f75747075745f746f6b656e735f64657461696c73223a7b22726561736f6e696e675f746f6b656e73223a302c22746f6f6c5f6f75747075745f746f6b656e73223a302c226f75747075745f746f6b656e735f7065725f7475726e223a5b5d2c22746f6f6c5f6f75747075745f746f6b656e735f7065725f7475726e223a5b5d7d2c22746f74616c5f746f6b656e73223a34347d2c2275736572223a6e756c6c2c2270726573656e63655f70656e616c7479223a302e302c226672657175656e63795f70656e616c7479223a302e302c226b765f7472616e736665725f706172616d73223a6e756c6c2c2265635f7472616e736665725f706172616d73223a6e756c6c2c22696e7075745f6d65737361676573223a6e756c6c2c226f75747075745f6d65737361676573223a6e756c6c7d', '\x5b7b226964223a226d73675f39303432633539613837626530356162222c22636f6e74656e74223a5b7b22616e6e6f746174696f6e73223a5b5d2c2274657874223a22546865206361706974616c206f66204672616e63652069732050617269732e222c2274797065223a226f75747075745f74657874222c226c6f6770726f6273223a6e756c6c7d5d2c22726f6c65223a22617373697374616e74222c22737461747573223a22636f6d706c65746564222c2274797065223a226d657373616765222c227068617365223a6e756c6c7d5d');
INSERT INTO public.turns VALUES ('control', 1798587626.7814643);
INSERT INTO public.usage_days VALUES ('place', 1798243200, '', '', 'retired', 'local', 'admin', 1, 0, 0, 37, 7, 1, 0, 1, 0);
INSERT INTO public.usage_days VALUES ('group', 1798243200, '', '', '', '', 'admin', 1, 0, 0, 37, 7, 1, 0, 1, 0);
INSERT INTO public.usage_days VALUES ('person', 1798243200, 'service:admin', '', '', '', 'admin', 1, 0, 0, 37, 7, 1, 0, 1, 0);
INSERT INTO public.usage_hours VALUES (1798326000, 'service:admin', '', 'retired', 'local', 'admin', 1, 0, 0, 37, 7, 1, 0, 1);
INSERT INTO public.usage_hours VALUES (1798585200, 'service:admin', '', 'big', 'local', 'admin', 1, 0, 0, 37, 7, 0, 1.7653242989999853, 0);
INSERT INTO public.usage_hours VALUES (1798585200, 'service:admin', '', 'direct', 'direct', 'admin', 7, 0, 0, 259, 29, 0, 0, 0);
INSERT INTO public.usage_hours VALUES (1798585200, 'service:admin', '', 'm', 'local', 'admin', 5, 1, 0, 148, 10, 0, 0, 0);
INSERT INTO public.usage_requests VALUES (1798328426.7152512, 'req_1', 'service:admin', 'admin', '', 'retired', 'local', '/v1/chat/completions', NULL, 200, 37, 7, false, 0, 1, 1);
INSERT INTO public.usage_requests VALUES (1798587634.6444678, 'req_2cb504ae4aefe18f23916745', 'service:admin', 'admin', '', 'm', 'local', '/v1/chat/completions', 'key_048bcc14275816cf', 200, 37, 7, false, 0, 0.003434058000038931, NULL);
INSERT INTO public.usage_requests VALUES (1798587636.4144392, 'req_9012f256d1241144a789e93d', 'service:admin', 'admin', '', 'big', 'local', '/v1/chat/completions', 'key_048bcc14275816cf', 200, 37, 7, false, 1.7653242989999853, 1.7681412819997604, NULL);
INSERT INTO public.usage_requests VALUES (1798587637.5418575, 'req_e4676295169897d7fa5cb4d8', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_048bcc14275816cf', 200, 37, 1, false, 0, 0.003773733999878459, NULL);
INSERT INTO public.usage_requests VALUES (1798587637.5422533, 'req_e68d4c4cb49a0010d2677659', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_048bcc14275816cf', 400, 0, 0, false, 0, 0.004011608999917371, NULL);
INSERT INTO public.usage_requests VALUES (1798587637.2712796, 'req_a1b5d8ef6a64fc5e3ba1c993', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_048bcc14275816cf', 200, 37, 2, false, 0, 0.8180093279997891, NULL);
INSERT INTO public.usage_requests VALUES (1798587637.2951763, 'req_a1b5d8ef6a64fc5e3ba1c993-2', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_048bcc14275816cf', 200, 37, 2, false, 0, 0.0025030349997905432, NULL);
INSERT INTO public.usage_requests VALUES (1798587637.311882, 'req_a1b5d8ef6a64fc5e3ba1c993-3', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_048bcc14275816cf', 200, 37, 7, false, 0, 0.001686176000021078, NULL);
INSERT INTO public.usage_requests VALUES (1798587637.330884, 'req_56f6a723a29b4ab151c999ab', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_048bcc14275816cf', 200, 37, 2, false, 0, 0.006179315999816026, NULL);
INSERT INTO public.usage_requests VALUES (1798587637.3492877, 'req_56f6a723a29b4ab151c999ab-2', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_048bcc14275816cf', 200, 37, 2, false, 0, 0.002060968000023422, NULL);
INSERT INTO public.usage_requests VALUES (1798587637.3756282, 'req_56f6a723a29b4ab151c999ab-3', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/chat/completions', 'key_048bcc14275816cf', 200, 37, 7, false, 0, 0.002322777000244969, NULL);
INSERT INTO public.usage_requests VALUES (1798587637.3891733, 'req_210b9819c0be07fda3838f7c', 'service:admin', 'admin', '', 'direct', 'direct', '/v1/responses', 'key_048bcc14275816cf', 200, 37, 7, false, 0, 0.0021333330000743445, NULL);
INSERT INTO public.usage_requests VALUES (1798587644.8886669, 'req_41251f767bea7b5a66346aa8', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_048bcc14275816cf', 200, 37, 1, false, 0, 0.011122669000087626, NULL);
INSERT INTO public.usage_requests VALUES (1798587644.8892546, 'req_ef5ec86cd9e6d67404d88cb0', 'service:admin', 'admin', '', 'm', 'local', '/v1/batches', 'key_048bcc14275816cf', 200, 37, 1, false, 0, 0.011531124000157433, NULL);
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

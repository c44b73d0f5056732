BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0007');
CREATE TABLE audit (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	actor TEXT NOT NULL, 
	person TEXT NOT NULL, 
	action TEXT NOT NULL, 
	target TEXT NOT NULL, 
	key_id TEXT, 
	details JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,1.79821088166539597508e+09,'operator','operator','key.create','key_85ace167c5968551',NULL,'{"name": "admin", "person": "service:admin", "personal": false, "admin": true}');
INSERT INTO "audit" VALUES(2,1.79821088658407163621e+09,'admin','service:admin','model.override','m','key_85ace167c5968551','{"max": 3, "idle": 7200.0}');
INSERT INTO "audit" VALUES(3,1.79821088660139799119e+09,'admin','service:admin','cluster.drain','spare','key_85ace167c5968551','{}');
CREATE TABLE batch_results (
	batch TEXT NOT NULL, 
	line INTEGER NOT NULL, 
	ok BOOLEAN NOT NULL, 
	spool BIGINT NOT NULL, 
	start BIGINT NOT NULL, 
	length BIGINT NOT NULL, 
	PRIMARY KEY (batch, line)
);
INSERT INTO "batch_results" VALUES('batch_0663769922eb0ab806ebb8095418',0,1,7850446167876422,0,900);
INSERT INTO "batch_results" VALUES('batch_0663769922eb0ab806ebb8095418',1,0,7850446167876422,900,355);
INSERT INTO "batch_results" VALUES('batch_06637699259d0b775bd12741f284',0,1,1666755001119879,0,900);
INSERT INTO "batch_results" VALUES('batch_06637699259d0b775bd12741f284',2,1,1666755001119879,900,900);
CREATE TABLE batch_work (
	batch TEXT NOT NULL, 
	model TEXT NOT NULL, 
	lines_left BIGINT NOT NULL, 
	answered BIGINT NOT NULL, 
	seconds DOUBLE NOT NULL, 
	confined_to JSON NOT NULL, 
	PRIMARY KEY (batch, model)
);
INSERT INTO "batch_work" VALUES('batch_0663769922eb0ab806ebb8095418','m',0,1,9.87086399982217699289e-03,'[]');
INSERT INTO "batch_work" VALUES('batch_06637699259d0b775bd12741f284','m',2,2,1.79731069997615122701e-02,'[]');
CREATE TABLE batches (
	id TEXT NOT NULL, 
	person TEXT NOT NULL, 
	status TEXT NOT NULL, 
	name TEXT NOT NULL, 
	endpoint TEXT NOT NULL, 
	input_file_id TEXT NOT NULL, 
	completion_window TEXT NOT NULL, 
	key_id TEXT, 
	model TEXT, 
	ending TEXT, 
	labels JSON, 
	errors JSON, 
	input_bytes BIGINT NOT NULL, 
	keep_output BIGINT NOT NULL, 
	created_at BIGINT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	in_progress_at BIGINT, 
	finalizing_at BIGINT, 
	cancelling_at BIGINT, 
	completed_at BIGINT, 
	failed_at BIGINT, 
	expired_at BIGINT, 
	cancelled_at BIGINT, 
	total BIGINT DEFAULT '0' NOT NULL, 
	completed BIGINT DEFAULT '0' NOT NULL, 
	failed BIGINT DEFAULT '0' NOT NULL, 
	input_tokens BIGINT DEFAULT '0' NOT NULL, 
	output_tokens BIGINT DEFAULT '0' NOT NULL, 
	cached_tokens BIGINT DEFAULT '0' NOT NULL, 
	reasoning_tokens BIGINT DEFAULT '0' NOT NULL, 
	ended_at DOUBLE, 
	tidied BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "batches" VALUES('batch_0663769922eb0ab806ebb8095418','service:admin','completed','admin','/v1/chat/completions','file-0663769922145878bfbdabb04fc0','36500d','key_85ace167c5968551','m','completed','null','null',259,3153600000,1798210886,4951810886,1798210886,1798210886,NULL,1798210886,NULL,NULL,NULL,2,1,1,37,1,0,0,1.79821088688509464264e+09,0);
INSERT INTO "batches" VALUES('batch_06637699259d0b775bd12741f284','service:admin','in_progress','admin','/v1/chat/completions','file-06637699253edf9933e7e60b705c','36500d','key_85ace167c5968551','m',NULL,'null',NULL,548,3153600000,1798210886,4951810886,1798210886,NULL,NULL,NULL,NULL,NULL,NULL,4,2,0,74,2,0,0,NULL,0);
CREATE TABLE blueprints (
	model TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	version TEXT NOT NULL, 
	sealed TEXT NOT NULL, 
	gpus INTEGER NOT NULL, 
	tried_since DOUBLE NOT NULL, 
	proven_at DOUBLE, 
	failure TEXT, 
	PRIMARY KEY (model, cluster, version)
);
INSERT INTO "blueprints" VALUES('m','local','e97c2f64ea34','gAAAAABrLoVF4H00jbFyz7PvY9bAJbKAr-cSv5Uy6Q5M_bEmKVu5y3ipm71uOJQlJKmuMaMOaOZazYYDl_Z6Ri_Wy7yD6ViSJ-4KUlMR9aYgkKqQM3pWosUNTHYSTK0wWWlTuUaWFkTT4wOC8QelD4GuJW4K-buqQdkL6M9-aQdAApmQFDS5TUeAjZmjd7gX6uaYSGriMZFQmSPAjYuRv2LipVkTIIt7FTQWSsigs08YhwB92hlKYYWnjG1AqhlFfXwnYXjdivAdhSUf6NIWtil7UTG3uSClbGSIHRJE4ulnYBcCyiurccycy3_MhA7_qnY4li_qMtXct0tiYmJDmcztLXa3pQL64iVs__892OXq8532_QEu77mcJpTW18a9FRzTnZUCt1qxIemzW173Pw5b1GMhb6SsTr_8Ygbef3XiMUy64EmSaH39kiVH0oVrDvTaqmJXGr3-nHbTuIy6Tog1heFwrBbFk16rnWpOWUt2hxX1nO9vusXWdFUlLHv0eC0sbw7VDwRMEmhXI1G5vrUJPz_al-2iFEaUvE44dJ2NDdn7QcKqGWiVFOnaf23R_dikqJ1xhUhKQnM4GPLgEZIw-pzdQze8KShH4V8DN6yiGnupkdoV6NQMkZWjWwQnuUEEADDmr8rW1ubCD1328MYZ07Ml87dE2g==',0,1.79821088513877892496e+09,1.79821088654478383065e+09,NULL);
CREATE TABLE decisions (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	action TEXT NOT NULL, 
	model TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	cluster TEXT, 
	replica TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "decisions" VALUES(1,1.79821088514894700054e+09,'start','m','`replicas.min` is 1; expected ready in 60 s','local','r-2fd36658d50f');
CREATE TABLE demand (
	process TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	models JSON NOT NULL, 
	PRIMARY KEY (process)
);
INSERT INTO "demand" VALUES('b530b46cdd98bb05',1.79821088708253932e+09,'{"m": {"running": 0, "waiting": 0, "last_request_at": 1798210886.5755966, "missed_at": null, "confined": []}}');
CREATE TABLE facts (
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "facts" VALUES('deployment','84a596f2b354074f');
INSERT INTO "facts" VALUES('override max m','3');
INSERT INTO "facts" VALUES('override idle m','7200.0');
INSERT INTO "facts" VALUES('draining cluster spare','yes');
CREATE TABLE files (
	id TEXT NOT NULL, 
	person TEXT NOT NULL, 
	filename TEXT NOT NULL, 
	purpose TEXT NOT NULL, 
	bytes BIGINT NOT NULL, 
	created_at BIGINT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "files" VALUES('file-0663769922145878bfbdabb04fc0','service:admin','in.jsonl','batch',411,1798210886,4951810886);
INSERT INTO "files" VALUES('file-0663769922eb0ab806ebb8095418o','service:admin','batch_0663769922eb0ab806ebb8095418_output.jsonl','batch_output',900,1798210886,4951810886);
INSERT INTO "files" VALUES('file-0663769922eb0ab806ebb8095418e','service:admin','batch_0663769922eb0ab806ebb8095418_error.jsonl','batch_output',355,1798210886,4951810886);
INSERT INTO "files" VALUES('file-06637699253edf9933e7e60b705c','service:admin','in.jsonl','batch',852,1798210886,4951810886);
CREATE TABLE gateways (
	id TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	report TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE gpu_time (
	hour BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	gpu_seconds DOUBLE NOT NULL, 
	PRIMARY KEY (hour, model, cluster)
);
CREATE TABLE keys (
	id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	name TEXT NOT NULL, 
	person TEXT NOT NULL, 
	admin BOOLEAN NOT NULL, 
	groups JSON NOT NULL, 
	created_at DOUBLE NOT NULL, personal BOOLEAN DEFAULT 0 NOT NULL, parent_id TEXT, models JSON, end_user_header TEXT, expires_at DOUBLE, revoked_at DOUBLE, 
	PRIMARY KEY (id), 
	UNIQUE (digest)
);
INSERT INTO "keys" VALUES('key_85ace167c5968551','9cce6c81d7eca2880ce806a774b546b7e7178a7fecd09ff3a7404ce8f4a7f6aa','admin','service:admin',1,'[]',1.79821088166111850738e+09,0,NULL,'null',NULL,NULL,NULL);
CREATE TABLE latency (
	model TEXT NOT NULL, 
	time BIGINT NOT NULL, 
	requests BIGINT NOT NULL, 
	streams BIGINT NOT NULL, 
	duration DOUBLE NOT NULL, 
	waited DOUBLE NOT NULL, 
	first_token_after DOUBLE NOT NULL, 
	PRIMARY KEY (model, time)
);
INSERT INTO "latency" VALUES('m',1798210800,1,0,3.45838499970341217704e-03,0.0,0.0);
CREATE TABLE leader (
	epoch BIGINT NOT NULL, 
	holder TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (epoch)
);
INSERT INTO "leader" VALUES(1,'9f668f2d99ac',0.0);
CREATE TABLE load (
	time BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	peak INTEGER NOT NULL, 
	busy DOUBLE NOT NULL, 
	PRIMARY KEY (time, model)
);
INSERT INTO "load" VALUES(1798210800,'m',0,0.0);
CREATE TABLE owners (
	person TEXT NOT NULL, 
	username TEXT NOT NULL, 
	sealed_refresh_token TEXT NOT NULL, 
	group_ids JSON NOT NULL, 
	checked_at DOUBLE NOT NULL, needed_until DOUBLE DEFAULT '0' NOT NULL, 
	PRIMARY KEY (person)
);
CREATE TABLE replicas (
	id TEXT NOT NULL, 
	model TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	state TEXT NOT NULL, 
	managed BOOLEAN NOT NULL, 
	message TEXT NOT NULL, 
	job_id TEXT, 
	token_digest TEXT, 
	token_expires_at DOUBLE, 
	credential_digest TEXT, 
	created_at DOUBLE NOT NULL, 
	submitted_at DOUBLE, 
	started_at DOUBLE, 
	joined_at DOUBLE, 
	ready_at DOUBLE, 
	ended_at DOUBLE, job_reason TEXT DEFAULT '' NOT NULL, expected_start DOUBLE, ends_at DOUBLE, context_length BIGINT, drains_at DOUBLE, version TEXT DEFAULT '' NOT NULL, gpus INTEGER DEFAULT '0' NOT NULL, replaces TEXT, races TEXT, restart BOOLEAN DEFAULT 0 NOT NULL, charged_until DOUBLE, for_batches BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (token_digest), 
	UNIQUE (credential_digest)
);
INSERT INTO "replicas" VALUES('r-2fd36658d50f','m','local','ready',1,'','25782',NULL,NULL,'953af2793bf345d89192f6683e9582b7a0d46e7a01432daca5150f1b42ccdfab',1.79821088514279627803e+09,1.79821088515913486477e+09,1.79821088517282032964e+09,1.79821088599822044365e+09,1.79821088654478383065e+09,NULL,'',NULL,NULL,4096,NULL,'e97c2f64ea34',0,NULL,NULL,0,NULL,0);
CREATE TABLE sessions (
	digest TEXT NOT NULL, 
	person TEXT NOT NULL, 
	sealed TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE speculation (
	day BIGINT NOT NULL, 
	agent TEXT NOT NULL, 
	reads BIGINT NOT NULL, 
	hits BIGINT NOT NULL, 
	guesses BIGINT NOT NULL, 
	wasted BIGINT NOT NULL, 
	seconds_saved DOUBLE NOT NULL, 
	PRIMARY KEY (day, agent)
);
CREATE TABLE turns (
	"key" TEXT NOT NULL, 
	last_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE usage_days (
	kind TEXT NOT NULL, 
	day BIGINT NOT NULL, 
	person TEXT NOT NULL, 
	"group" TEXT NOT NULL, 
	model TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	name TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	failed BIGINT NOT NULL, 
	estimated BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	streams BIGINT NOT NULL, 
	waited DOUBLE NOT NULL, 
	first_token_after DOUBLE NOT NULL, 
	gpu_hours DOUBLE NOT NULL, 
	PRIMARY KEY (kind, day, person, "group", model, cluster)
);
CREATE TABLE usage_hours (
	hour BIGINT NOT NULL, 
	person TEXT NOT NULL, 
	"group" TEXT NOT NULL, 
	model TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	name TEXT NOT NULL, 
	requests BIGINT NOT NULL, 
	failed BIGINT NOT NULL, 
	estimated BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	streams BIGINT NOT NULL, 
	waited DOUBLE NOT NULL, 
	first_token_after DOUBLE NOT NULL, 
	PRIMARY KEY (hour, person, "group", model, cluster)
);
INSERT INTO "usage_hours" VALUES(1798210800,'service:admin','','m','local','admin',5,1,0,148,10,0,0.0,0.0);
CREATE TABLE usage_requests (
	time DOUBLE NOT NULL, 
	id TEXT NOT NULL, 
	person TEXT NOT NULL, 
	name TEXT NOT NULL, 
	"group" TEXT NOT NULL, 
	model TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	route TEXT NOT NULL, 
	key_id TEXT, 
	status INTEGER NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	estimated BOOLEAN NOT NULL, 
	waited DOUBLE NOT NULL, 
	duration DOUBLE NOT NULL, 
	first_token_after DOUBLE, 
	PRIMARY KEY (time, id)
);
INSERT INTO "usage_requests" VALUES(1.7982108868101501465e+09,'req_acf9c692123c0c7a5c6cbc81','service:admin','admin','','m','local','/v1/batches','key_85ace167c5968551',200,37,1,0,0.0,9.87086399982217699289e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79821088681058168412e+09,'req_6d919a74e937be185e60ba87','service:admin','admin','','m','local','/v1/batches','key_85ace167c5968551',400,0,0,0,0.0,1.01501700000881101004e-02,NULL);
INSERT INTO "usage_requests" VALUES(1.79821088657586264608e+09,'req_083d00016d24e7f4358002e6','service:admin','admin','','m','local','/v1/chat/completions','key_85ace167c5968551',200,37,7,0,0.0,3.45838499970341217704e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79821088698888897896e+09,'req_84f14743f899889620b036bc','service:admin','admin','','m','local','/v1/batches','key_85ace167c5968551',200,37,1,0,0.0,8.07011500000953674316e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79821088699091029164e+09,'req_3a6a21761fd4ded3770f291b','service:admin','admin','','m','local','/v1/batches','key_85ace167c5968551',200,37,1,0,0.0,9.90299199975197552703e-03,NULL);
CREATE INDEX ix_keys_person ON keys (person);
CREATE INDEX ix_replicas_ended_at ON replicas (ended_at);
CREATE INDEX ix_keys_revoked_at ON keys (revoked_at);
CREATE INDEX ix_usage_hours_person ON usage_hours (person, hour);
CREATE INDEX ix_decisions_time ON decisions (time);
CREATE INDEX ix_files_person ON files (person);
CREATE INDEX ix_batches_status ON batches (status);
CREATE INDEX ix_batches_person ON batches (person);
CREATE INDEX ix_sessions_person ON sessions (person);
COMMIT;
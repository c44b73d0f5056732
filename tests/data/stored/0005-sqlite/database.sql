BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0005');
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
INSERT INTO "audit" VALUES(1,1.79821088227534818648e+09,'operator','operator','key.create','key_9f1d75b9308eea24',NULL,'{"name": "admin", "person": "service:admin", "personal": false, "admin": true}');
INSERT INTO "audit" VALUES(2,1.7982108873310506344e+09,'admin','service:admin','model.override','m','key_9f1d75b9308eea24','{"max": 3, "idle": 7200.0}');
INSERT INTO "audit" VALUES(3,1.79821088734346032139e+09,'admin','service:admin','cluster.drain','spare','key_9f1d75b9308eea24','{}');
CREATE TABLE batch_results (
	batch TEXT NOT NULL, 
	line INTEGER NOT NULL, 
	ok BOOLEAN NOT NULL, 
	spool BIGINT NOT NULL, 
	start BIGINT NOT NULL, 
	length BIGINT NOT NULL, 
	PRIMARY KEY (batch, line)
);
INSERT INTO "batch_results" VALUES('batch_066376992d3574d8e9b1607a0916',0,1,8781006957242892,0,900);
INSERT INTO "batch_results" VALUES('batch_066376992d3574d8e9b1607a0916',1,0,8781006957242892,900,355);
INSERT INTO "batch_results" VALUES('batch_066376992f6b2f9e2fc479b780bd',0,1,6430901469761061,0,900);
INSERT INTO "batch_results" VALUES('batch_066376992f6b2f9e2fc479b780bd',2,1,6430901469761061,900,900);
CREATE TABLE batch_work (
	batch TEXT NOT NULL, 
	model TEXT NOT NULL, 
	lines_left BIGINT NOT NULL, 
	answered BIGINT NOT NULL, 
	seconds DOUBLE NOT NULL, 
	confined_to JSON NOT NULL, 
	PRIMARY KEY (batch, model)
);
INSERT INTO "batch_work" VALUES('batch_066376992d3574d8e9b1607a0916','m',0,1,3.60652499966818140819e-03,'[]');
INSERT INTO "batch_work" VALUES('batch_066376992f6b2f9e2fc479b780bd','m',2,2,1.10959560006449464708e-02,'[]');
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
INSERT INTO "batches" VALUES('batch_066376992d3574d8e9b1607a0916','service:admin','completed','admin','/v1/chat/completions','file-066376992cc9227f1d51475e1b7d','36500d','key_9f1d75b9308eea24','m','completed','null','null',259,3153600000,1798210887,4951810887,1798210887,1798210887,NULL,1798210887,NULL,NULL,NULL,2,1,1,37,1,0,0,1.7982108875208773613e+09,0);
INSERT INTO "batches" VALUES('batch_066376992f6b2f9e2fc479b780bd','service:admin','in_progress','admin','/v1/chat/completions','file-066376992efea9335776e99e3b93','36500d','key_9f1d75b9308eea24','m',NULL,'null',NULL,548,3153600000,1798210887,4951810887,1798210887,NULL,NULL,NULL,NULL,NULL,NULL,4,2,0,74,2,0,0,NULL,0);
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
INSERT INTO "blueprints" VALUES('m','local','e4870c8ca6fa','gAAAAABrLoVFAypNGtNdLGsmpsVh0nkQ-fk7UNiDe5Fr_920CQWrEm2o7tN1E4pNZty3XWkt7kwrYSgZA_5Wr3HObT7jFG0l3ZsEFbbZDciImjuHQ0Ij22PtR48-agNxPIr7ZrqkpcSEFmtrKzzZrM9FeLichj77iiQRvAQaXIYdOKDf9ifEbK0ULbThyTJq4_fMc5YbjVNxRP_GAeVnp8gOY3BnSOonztnm3NhOf-W1FM7T6B-uoKRxFhoWlkBS-GFgGKnDeTLcPZsVFX7v8KPUKksZXV17-KJH748j7WMHLuax8KwIDy6mCtLCOQ4A9eFWfbnZZkqvaZmkDQ2zJ0P44YOjfnqUXBvpc7A10YPQ0gs_tppfYeVvkS-GZ11ZsFtgp6ry80BDmYyf4-afIOoTXQ03y6HV0Zx8TwqUtzbOlA6cD-fXAwEQ04goTjQh4JFj7bJVP-dEMqzyFvx9wwqt24aeEWH0nM65g-xJxr3_JMOFwcmaM5OVi0TnZwGrkGDQW_gtelfOa69I3VmEYRajTe-fPoO24xO25IqT9iHl9UCP5bvg1elTqo8ec1bsTv5aGdb5tZECR_kxNKqzBLEtE1j6WWgeB9tfI-QWLzpQhkdkAdw-q5_DlxICXIPg3cS_OAcTkdfsXorMUS79D9aekXNKVfAoxw==',0,1.79821088558330607412e+09,1.79821088731014537814e+09,NULL);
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
INSERT INTO "decisions" VALUES(1,1.79821088560285854344e+09,'start','m','`replicas.min` is 1; expected ready in 60 s','local','r-029e49742ea9');
CREATE TABLE demand (
	process TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	models JSON NOT NULL, 
	PRIMARY KEY (process)
);
INSERT INTO "demand" VALUES('bd8331625a523be3',1.79821088756638979913e+09,'{"m": {"running": 0, "waiting": 0, "last_request_at": 1798210887.324948, "missed_at": null, "confined": []}}');
CREATE TABLE facts (
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "facts" VALUES('deployment','80f6cad4b4f1e905');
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
INSERT INTO "files" VALUES('file-066376992cc9227f1d51475e1b7d','service:admin','in.jsonl','batch',411,1798210887,4951810887);
INSERT INTO "files" VALUES('file-066376992d3574d8e9b1607a0916o','service:admin','batch_066376992d3574d8e9b1607a0916_output.jsonl','batch_output',900,1798210887,4951810887);
INSERT INTO "files" VALUES('file-066376992d3574d8e9b1607a0916e','service:admin','batch_066376992d3574d8e9b1607a0916_error.jsonl','batch_output',355,1798210887,4951810887);
INSERT INTO "files" VALUES('file-066376992efea9335776e99e3b93','service:admin','in.jsonl','batch',852,1798210887,4951810887);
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
INSERT INTO "keys" VALUES('key_9f1d75b9308eea24','4bece1661402aa59b8156c3ce5930d9886dedead0a63ca78a26c8e8ea147eea2','admin','service:admin',1,'[]',1.79821088227009940143e+09,0,NULL,'null',NULL,NULL,NULL);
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
INSERT INTO "replicas" VALUES('r-029e49742ea9','m','local','ready',1,'','25796',NULL,NULL,'a72850d87f8bc03bec1cebf92d8ee3c66ec4ccaede234bd1d39d9d934967b611',1.79821088559863400454e+09,1.79821088561299920085e+09,1.79821088562920808795e+09,1.79821088661975264548e+09,1.79821088731014537814e+09,NULL,'',NULL,NULL,4096,NULL,'e4870c8ca6fa',0,NULL,NULL,0,NULL,0);
CREATE TABLE turns (
	"key" TEXT NOT NULL, 
	last_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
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
INSERT INTO "usage_requests" VALUES(1.79821088732532572739e+09,'req_ad3a569a6e05472a6359fbb4','service:admin','admin','','m','local','/v1/chat/completions','key_9f1d75b9308eea24',200,37,7,0,0.0,3.34448500007056281901e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79821088747659015658e+09,'req_c0f23565d78ed4241eee12ca','service:admin','admin','','m','local','/v1/batches','key_9f1d75b9308eea24',200,37,1,0,0.0,3.60652499966818140819e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79821088747994136812e+09,'req_a394b2ba10e29393419c2bcc','service:admin','admin','','m','local','/v1/batches','key_9f1d75b9308eea24',400,0,0,0,0.0,6.84497300017028464935e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79821088760794663436e+09,'req_b8e9089ce61741728fc103e2','service:admin','admin','','m','local','/v1/batches','key_9f1d75b9308eea24',200,37,1,0,0.0,4.50065500035634613595e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79821088761030340192e+09,'req_d6aab6eba275798970f2c048','service:admin','admin','','m','local','/v1/batches','key_9f1d75b9308eea24',200,37,1,0,0.0,0.0065953010002886,NULL);
CREATE INDEX ix_keys_person ON keys (person);
CREATE INDEX ix_replicas_ended_at ON replicas (ended_at);
CREATE INDEX ix_keys_revoked_at ON keys (revoked_at);
CREATE INDEX ix_usage_hours_person ON usage_hours (person, hour);
CREATE INDEX ix_decisions_time ON decisions (time);
CREATE INDEX ix_files_person ON files (person);
CREATE INDEX ix_batches_status ON batches (status);
CREATE INDEX ix_batches_person ON batches (person);
COMMIT;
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
INSERT INTO "audit" VALUES(1,1.798584432792441845e+09,'operator','operator','key.create','key_ddbef3b9c6c76645',NULL,'{"name": "admin", "person": "service:admin", "personal": false, "admin": true}');
INSERT INTO "audit" VALUES(2,1.79858443811875867842e+09,'owner@example.org','globus:ac64ba0d-a780-431c-b449-7e247c3604ef','key.create','key_37383205f0d8f785',NULL,'{"name": "laptop", "person": "globus:ac64ba0d-a780-431c-b449-7e247c3604ef", "personal": true, "expires_at": 4952184438.114352}');
INSERT INTO "audit" VALUES(3,1.79858444179303050046e+09,'admin','service:admin','model.override','m','key_ddbef3b9c6c76645','{"max": 3, "idle": 7200.0}');
INSERT INTO "audit" VALUES(4,1.79858444181310033792e+09,'admin','service:admin','cluster.drain','spare','key_ddbef3b9c6c76645','{}');
INSERT INTO "audit" VALUES(5,1.79858444194846606254e+09,'admin','service:admin','model.override','big','key_ddbef3b9c6c76645','{"max": 0}');
CREATE TABLE batch_results (
	batch TEXT NOT NULL, 
	line INTEGER NOT NULL, 
	ok BOOLEAN NOT NULL, 
	spool BIGINT NOT NULL, 
	start BIGINT NOT NULL, 
	length BIGINT NOT NULL, 
	PRIMARY KEY (batch, line)
);
INSERT INTO "batch_results" VALUES('batch_0663cd92c1a26280a50fa6515f18',0,1,2996125363615502,0,900);
INSERT INTO "batch_results" VALUES('batch_0663cd92c1a26280a50fa6515f18',1,0,2996125363615502,900,355);
INSERT INTO "batch_results" VALUES('batch_0663cd93199ce0ac9b329b1cd2ee',0,1,7413800808113554,0,900);
INSERT INTO "batch_results" VALUES('batch_0663cd93199ce0ac9b329b1cd2ee',2,1,7413800808113554,900,900);
CREATE TABLE batch_work (
	batch TEXT NOT NULL, 
	model TEXT NOT NULL, 
	lines_left BIGINT NOT NULL, 
	answered BIGINT NOT NULL, 
	seconds DOUBLE NOT NULL, 
	confined_to JSON NOT NULL, 
	PRIMARY KEY (batch, model)
);
INSERT INTO "batch_work" VALUES('batch_0663cd92c1a26280a50fa6515f18','m',0,1,3.29681099998424542718e-03,'[]');
INSERT INTO "batch_work" VALUES('batch_0663cd93199ce0ac9b329b1cd2ee','m',2,2,1.41693920000420803262e-02,'[]');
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
INSERT INTO "batches" VALUES('batch_0663cd92c1a26280a50fa6515f18','service:admin','completed','admin','/v1/chat/completions','file-0663cd92c11a05d1ec6508fc796a','36500d','key_ddbef3b9c6c76645','m','completed','null','null',259,3153600000,1798584441,4952184441,1798584441,1798584441,NULL,1798584441,NULL,NULL,NULL,2,1,1,37,1,0,0,1.79858444192728304865e+09,0);
INSERT INTO "batches" VALUES('batch_0663cd93199ce0ac9b329b1cd2ee','service:admin','in_progress','admin','/v1/chat/completions','file-0663cd9318eb13a564e7c8613b39','36500d','key_ddbef3b9c6c76645','m',NULL,'null',NULL,548,3153600000,1798584447,4952184447,1798584447,NULL,NULL,NULL,NULL,NULL,NULL,4,2,0,74,2,0,0,NULL,0);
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
INSERT INTO "blueprints" VALUES('m','local','155f5f79e3ab','gAAAAABrNDhzMoZlYKzlwFgx4239jlBtjAXzU3YWqcNVpmKuctE84foMCmBQ2Ef7vOatN6H9EmbkGl0sTPnOnOHTPaSSlnntfUoxOLQDaAHNexweopyh9BkWkDLRy74jz4mpzZNIr2kd5vTktCCqjU0TP9JJ4yqsU6GOBk40QhCSUbfspPiJKXZOb2eEZ-xzeGUW_wMhmculPL0Cvy6jRPl2EovVd682j5PH--rteMiRbC_LSxJgIZpzqQ3_IxBdYpxg-bZKEPKEdJRwT2__5m6XqODopFKWRYALbAJlXWFoX_De9WFkINa1x1WcYlmUVdCYJlY-93cnsW6g6_T2GKw1DaRyMeFR9PwXcXFTffaemWVxVl3CiECAMU8KgzBBUXer3Evd2qj8fbkcw16IFa-oHNmN5YutItmof5Y9VZg4KaSBj40t9ixFX5VfkTHfCrSDmKiE5-v2tUNK2H77gSLZCPywBmBGAZn4ppiV-qDU7gqFKCVZhl_qgq8l0dGyEAzqFov8EAOTG9rL2zI33aNtmQ5hY-c-U4ioOwv1jlig2h1JijYeLhK95_VB_nTCGe5GDAENQmS_PDoWcF6TciyCoFmPpAHdOaeGUNEwmM5SXWa0rLZ5a4yiWLsyTND5Kq3vgge62sq_Pq7c9kV6__Oyo4JpzjojQA==',0,1.79858443507806730265e+09,1.79858443653498792651e+09,NULL);
INSERT INTO "blueprints" VALUES('big','local','dc683405d684','gAAAAABrNDh2w83hiCj-CTQEAoWgIYax-gH7SShdxv-rmO47DPrhxkArqQrr-D_-ORGMJhvseI4PSh0Og9qPsXuh3ojSxGHV8ztmpVLZu6qe-rq-1MAc5VuIzC9--xdrIVdOlLCzcfx16Z4ioOcOR5eNvFuXYx4FnfHV8WGUNpdQjbLg8jq2wIvzera-ZlLUEDoewjRrMPwHBDvHhUnxL_WvVBD8WHo6w5W5Z4HKpuuPCValRmWx3cpnPTyXTLPxQzxJrIfQlzu0v7J_sm3NkLZfE3OHvf7aMruyRdVEziXyZ0T1ltxP15a61D5Zj7raDbnnb-NSSP2LpSCGiZNVg09DPQHMJWP-CREGH50JT-fe1sPnTp47ijYS5aqD8Sht2DIJtaMbmPQrIy_Bf2fjnA8mRsmtVzKknLM0Zqc_S2FgOfmO-9QgBTOu34qiO3yapnZPnAOVwJI9MTQo0ENHZA63EuUqOJS9H6t9KTUPk5vFKboy4RJybAIRy-XvCwGSHVgv7Lsn52MGHhSRcG586sO_yqzeAhSxtQSnayPTgQXTbwru3im5-N7ImwKDDtFkj-i9OwXUU6Lud1Ys_PJX2CksnNq4l_7oWeDYzA4Ft3OE8nrzYkbcQQoM-cdLO9Cxe5i8njYqM-rz_2ME68mNI8ohp6_JgmkOPg==',2,1.79858443871351933486e+09,1.79858444007660865779e+09,NULL);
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
INSERT INTO "decisions" VALUES(1,1.79858443515229749678e+09,'start','m','`replicas.min` is 1; expected ready in 60 s','local','r-7a7f68cc9709');
INSERT INTO "decisions" VALUES(2,1.79858443871871042252e+09,'start','big','requests: 0 running, 1 waiting; expected ready in 60 s','local','r-bef89aacb49c');
INSERT INTO "decisions" VALUES(3,1.79858444229577755929e+09,'stop','big','`replicas.max` is 0','local','r-bef89aacb49c');
CREATE TABLE demand (
	process TEXT NOT NULL, 
	time DOUBLE NOT NULL, 
	models JSON NOT NULL, 
	PRIMARY KEY (process)
);
INSERT INTO "demand" VALUES('99dfe9b1cca4e67b',1.79858444272026109702e+09,'{"m": {"running": 0, "waiting": 0, "last_request_at": 1798584438.419295, "missed_at": null, "confined": []}, "big": {"running": 0, "waiting": 0, "last_request_at": 1798584440.0792074, "missed_at": null, "confined": []}, "direct": {"running": 0, "waiting": 0, "last_request_at": 1798584441.7715483, "missed_at": null, "confined": []}}');
CREATE TABLE facts (
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "facts" VALUES('deployment','c03e2c0ca5edf4c8');
INSERT INTO "facts" VALUES('override max m','3');
INSERT INTO "facts" VALUES('override idle m','7200.0');
INSERT INTO "facts" VALUES('draining cluster spare','yes');
INSERT INTO "facts" VALUES('override max big','0');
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
INSERT INTO "files" VALUES('file-0663cd92c11a05d1ec6508fc796a','service:admin','in.jsonl','batch',411,1798584441,4952184441);
INSERT INTO "files" VALUES('file-0663cd92c1a26280a50fa6515f18o','service:admin','batch_0663cd92c1a26280a50fa6515f18_output.jsonl','batch_output',900,1798584441,4952184441);
INSERT INTO "files" VALUES('file-0663cd92c1a26280a50fa6515f18e','service:admin','batch_0663cd92c1a26280a50fa6515f18_error.jsonl','batch_output',355,1798584441,4952184441);
INSERT INTO "files" VALUES('file-0663cd9318eb13a564e7c8613b39','service:admin','in.jsonl','batch',852,1798584447,4952184447);
CREATE TABLE gateways (
	id TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	report TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "gateways" VALUES('d8a51b3f07f0',1.79858444959599685672e+09,'{"host":"vm","pid":9821,"release":"0.1.0","data_dir":"/srv/hotpool/state","folder":"hps_0add97a1013f0acf23943182eafe7faaa1b91833e53991e0","secret_key":"a8996dae4ab6af19","shares":false,"draining":false,"links":[],"epoch":2,"holds":{},"contacts":{"spare":{"problem":null,"lost_at":null,"free_nodes":null},"local":{"problem":null,"lost_at":null,"free_nodes":null}}}');
CREATE TABLE gpu_time (
	hour BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	gpu_seconds DOUBLE NOT NULL, 
	PRIMARY KEY (hour, model, cluster)
);
INSERT INTO "gpu_time" VALUES(1798581600,'big','local',6.23714685440063476562e+00);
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
INSERT INTO "keys" VALUES('key_ddbef3b9c6c76645','953f0a4f9009411eacb7e8d9db5f1d0d99a29089c20092c2e942d6daf5dcbb07','admin','service:admin',1,'[]',1.79858443278671431544e+09,0,NULL,'null',NULL,NULL,NULL);
INSERT INTO "keys" VALUES('key_37383205f0d8f785','40a971a8493e197ab0b94b738f123e76ed3a2cb360d1d82764d0450aa50ea7ba','laptop','globus:ac64ba0d-a780-431c-b449-7e247c3604ef',0,'[]',1798584438.11438,1,NULL,'null',NULL,4.95218443811435222621e+09,NULL);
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
INSERT INTO "latency" VALUES('retired',1798325100,1,1,1.0,0.0,1.0);
INSERT INTO "latency" VALUES('m',1798584300,1,0,2.07942200000843513407e-03,0.0,0.0);
INSERT INTO "latency" VALUES('big',1798584300,1,0,1.6585264870000173687e+00,1.65657828000001927648e+00,0.0);
INSERT INTO "latency" VALUES('direct',1798584300,6,0,1.47110622700000703844e+00,0.0,0.0);
CREATE TABLE leader (
	epoch BIGINT NOT NULL, 
	holder TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (epoch)
);
INSERT INTO "leader" VALUES(2,'d8a51b3f07f0',1.79858445761100363725e+09);
CREATE TABLE load (
	time BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	peak INTEGER NOT NULL, 
	busy DOUBLE NOT NULL, 
	PRIMARY KEY (time, model)
);
INSERT INTO "load" VALUES(1798584300,'m',0,0.0);
INSERT INTO "load" VALUES(1798584300,'big',1,0.0);
INSERT INTO "load" VALUES(1798584300,'direct',0,0.0);
CREATE TABLE owners (
	person TEXT NOT NULL, 
	username TEXT NOT NULL, 
	sealed_refresh_token TEXT NOT NULL, 
	group_ids JSON NOT NULL, 
	checked_at DOUBLE NOT NULL, needed_until DOUBLE DEFAULT '0' NOT NULL, 
	PRIMARY KEY (person)
);
INSERT INTO "owners" VALUES('globus:ac64ba0d-a780-431c-b449-7e247c3604ef','owner@example.org','gAAAAABrNDh2n3-77c5k6viI1vBjWv4YM5afVUPWl3dMAFa6RUBQi0UeJ2clhWpGDzlrBvcs0uXYgnM6TPCJicWX1LJ3dfvWelkJ2AZSbZy9wo9tdk-wDzLxtx57Uw3fUtWpons8cRSjMCGHdP2qk08GWywR9LOseg==','["00000000-0000-0000-0000-000000000064", "00000000-0000-0000-0000-000000000065"]',1.79858443810464763644e+09,0.0);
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
INSERT INTO "replicas" VALUES('r-7a7f68cc9709','m','local','ready',1,'','9550',NULL,NULL,'a55ab30301d38aaa822cdafd042bb4c1ab0770817ea285988e5614b79a26868a',1.79858443514082145696e+09,1.7985844351617236137e+09,1.79858443518893480307e+09,1.79858443597595095636e+09,1.79858443653498792651e+09,NULL,'',NULL,NULL,4096,NULL,'155f5f79e3ab',0,NULL,NULL,0,NULL,0);
INSERT INTO "replicas" VALUES('r-bef89aacb49c','big','local','stopped',1,'drained','9574',NULL,NULL,'dfb57c65ea3df732164960cdc0abd1539d7c98ae20869251354dc6ae5b2482ac',1.79858443871654081341e+09,1.79858443919388580325e+09,1.79858443920118522647e+09,1.79858443967417192454e+09,1.79858444007660865779e+09,1.79858444231975865361e+09,'',NULL,NULL,4096,NULL,'dc683405d684',2,NULL,NULL,0,1.79858444231975865361e+09,0);
CREATE TABLE sessions (
	digest TEXT NOT NULL, 
	person TEXT NOT NULL, 
	sealed TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "sessions" VALUES('7d927efbf760a4f5b7a7a86de43a961a4f955bf74fd0041dc6801ff90a84124b','service:admin','gAAAAABrNDh28j8Og1YuPAW-_cF7Qe6_Y62xFpbe1ejgm_XHcwFMOznywS18VG_luKOKhzVo6pFS7r5VfihDN-GSmxuTT8P8fUaovIw8qA1VCHUv3-WjT-lekIKCw3Rp-9ZRXGmrCe7P4gA9uM-FSCAxjo8I1zsgdA==',4.95218445045810127256e+09);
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
INSERT INTO "speculation" VALUES(1798502400,'librarian',4,0,1,1,0.0);
CREATE TABLE turns (
	"key" TEXT NOT NULL, 
	last_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "turns" VALUES('control',1.79858443290383720396e+09);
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
INSERT INTO "usage_days" VALUES('place',1798243200,'','','retired','local','admin',1,0,0,37,7,1,0.0,1.0,0.0);
INSERT INTO "usage_days" VALUES('group',1798243200,'','','','','admin',1,0,0,37,7,1,0.0,1.0,0.0);
INSERT INTO "usage_days" VALUES('person',1798243200,'service:admin','','','','admin',1,0,0,37,7,1,0.0,1.0,0.0);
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
INSERT INTO "usage_hours" VALUES(1798322400,'service:admin','','retired','local','admin',1,0,0,37,7,1,0.0,1.0);
INSERT INTO "usage_hours" VALUES(1798581600,'service:admin','','m','local','admin',5,1,0,148,10,0,0.0,0.0);
INSERT INTO "usage_hours" VALUES(1798581600,'service:admin','','big','local','admin',1,0,0,37,7,0,1.65657828000001927648e+00,0.0);
INSERT INTO "usage_hours" VALUES(1798581600,'service:admin','','direct','direct','admin',6,0,0,222,22,0,0.0,0.0);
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
INSERT INTO "usage_requests" VALUES(1.79832523287310218807e+09,'req_1','service:admin','admin','','retired','local','/v1/chat/completions',NULL,200,37,7,0,0.0,1.0,1.0);
INSERT INTO "usage_requests" VALUES(1.79858443841953206067e+09,'req_9c3597cceb5362ad9730e652','service:admin','admin','','m','local','/v1/chat/completions','key_ddbef3b9c6c76645',200,37,7,0,0.0,2.07942200000843513407e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79858444007947516438e+09,'req_44c9c6217386cd97fb4220e2','service:admin','admin','','big','local','/v1/chat/completions','key_ddbef3b9c6c76645',200,37,7,0,1.65657828000001927648e+00,1.6585264870000173687e+00,NULL);
INSERT INTO "usage_requests" VALUES(1.79858444190494418148e+09,'req_086de7c8b0d0cc5b61a70bd8','service:admin','admin','','m','local','/v1/batches','key_ddbef3b9c6c76645',200,37,1,0,0.0,3.29681099998424542718e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79858444190519976618e+09,'req_de46c0a2353fc550edadfa63','service:admin','admin','','m','local','/v1/batches','key_ddbef3b9c6c76645',400,0,0,0,0.0,3.46603700000969183747e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79858444159956598279e+09,'req_9713522e257967f1d8c76e3f','service:admin','admin','','direct','direct','/v1/chat/completions','key_ddbef3b9c6c76645',200,37,2,0,0.0,1.44251794500002,NULL);
INSERT INTO "usage_requests" VALUES(1.79858444164274764061e+09,'req_9713522e257967f1d8c76e3f-2','service:admin','admin','','direct','direct','/v1/chat/completions','key_ddbef3b9c6c76645',200,37,2,0,0.0,7.00263699997094590798e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79858444167258882525e+09,'req_9713522e257967f1d8c76e3f-3','service:admin','admin','','direct','direct','/v1/chat/completions','key_ddbef3b9c6c76645',200,37,7,0,0.0,1.53215800003181357169e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79858444171073603634e+09,'req_494ccd82df6136b406a48377','service:admin','admin','','direct','direct','/v1/chat/completions','key_ddbef3b9c6c76645',200,37,2,0,0.0,7.83785099997658107895e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79858444173904561996e+09,'req_494ccd82df6136b406a48377-2','service:admin','admin','','direct','direct','/v1/chat/completions','key_ddbef3b9c6c76645',200,37,2,0,0.0,6.35004600002275765291e-03,NULL);
INSERT INTO "usage_requests" VALUES(1798584441.77161,'req_494ccd82df6136b406a48377-3','service:admin','admin','','direct','direct','/v1/chat/completions','key_ddbef3b9c6c76645',200,37,7,0,0.0,5.86558999998487706761e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79858445018882346158e+09,'req_6ffe440f8a02e69d4c876b56','service:admin','admin','','m','local','/v1/batches','key_ddbef3b9c6c76645',200,37,1,0,0.0,6.29517300001225521555e-03,NULL);
INSERT INTO "usage_requests" VALUES(1.79858445019057869912e+09,'req_b69af9a4e636f71cb214b02a','service:admin','admin','','m','local','/v1/batches','key_ddbef3b9c6c76645',200,37,1,0,0.0,7.87421900002982511068e-03,NULL);
CREATE INDEX ix_keys_person ON keys (person);
CREATE INDEX ix_replicas_ended_at ON replicas (ended_at);
CREATE INDEX ix_keys_revoked_at ON keys (revoked_at);
CREATE INDEX ix_usage_hours_person ON usage_hours (person, hour);
CREATE INDEX ix_decisions_time ON decisions (time);
CREATE INDEX ix_files_person ON files (person);
CREATE INDEX ix_batches_person ON batches (person);
CREATE INDEX ix_batches_status ON batches (status);
CREATE INDEX ix_sessions_person ON sessions (person);
COMMIT;
-- Keys as schema version 3 wrote them, by frozen_keys.py. Every release must open it; never regenerate it.
BEGIN TRANSACTION;
CREATE TABLE feedback_approvals (
    id TEXT NOT NULL,
    action TEXT NOT NULL,
    risk TEXT NOT NULL,
    note TEXT,
    arguments TEXT,
    omitted TEXT NOT NULL,
    status TEXT NOT NULL,
    opened_at DOUBLE NOT NULL,
    expires_at DOUBLE NOT NULL,
    decision TEXT,
    decided_by TEXT,
    decided_at DOUBLE,
    reason TEXT,
    edits TEXT,
    trace_id TEXT,
    is_in_metrics BOOLEAN NOT NULL,
    about TEXT,
    forms TEXT,
    settled_at DOUBLE,
    callers INTEGER DEFAULT 0 NOT NULL,
    claim TEXT,
    key_digest TEXT,
    fingerprint TEXT,
    ending TEXT,
    value_digest TEXT,
    origin TEXT,
    revises TEXT,
    search_text TEXT,
    search_while_open TEXT,
    PRIMARY KEY (id)
);
INSERT INTO "feedback_approvals" VALUES('dc96c74961474a81','cancel','low',NULL,NULL,'[]','succeeded',1.79858451496863937374e+09,1.79858451496863937374e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'0644f3fa351f4ce5b017e48b882aa389','d989ef1d3bc39b61adb2363f999ee1ccc7f9b8894c4b68c32c3cf2d2b198ba03','2a8e80292629e984069bdf7e0ffd41f560c3dc6066db4b179bc53a151a283295','[["result", "done 1"], ["form", {}]]','d989ef1d3bc39b61adb2363f999ee1ccc7f9b8894c4b68c32c3cf2d2b198ba03','["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "a99e4d833b6a4b04bd0e186eb910ac92"]',NULL,NULL,NULL);
INSERT INTO "feedback_approvals" VALUES('b0d1f6f633ea4cce','cancel','low',NULL,NULL,'[]','succeeded',1.79858451499983358384e+09,1.79858451499983358384e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'9da8aadabec045ebb1a1dc5cfc4504ab','0d8f488d13282ba69f0b932c3c35ce37f212b3cfbf0b6032a5ce3561797be784','5e4837b9537a6d313cb8005806ab48af8aa40e36932183c1225d6af925dd854d','[["result", "done 2"], ["form", {}]]','0d8f488d13282ba69f0b932c3c35ce37f212b3cfbf0b6032a5ce3561797be784','["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "a99e4d833b6a4b04bd0e186eb910ac92"]',NULL,NULL,NULL);
INSERT INTO "feedback_approvals" VALUES('b12ed08e6a454df9','cancel','low',NULL,NULL,'[]','succeeded',1.79858451501924324032e+09,1.79858451501924324032e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'ae5639cac3154f43a0a4b51347947b12','91a80bdf33656dc02b29080853b3ed1becb12d0fbef910b3d89580096f80c692','2b2730d3405dbeff934c6f4427cbfafbb8138353015871cb1512208fdae25a31','[["result", "done 3"], ["form", {}]]','572a64f7e79dfc676a1c149a1a178b32bbe5c290e5db8c9fc161e0925515976d','["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "a99e4d833b6a4b04bd0e186eb910ac92"]',NULL,NULL,NULL);
INSERT INTO "feedback_approvals" VALUES('84e28e8287ce49a7','cancel','low',NULL,NULL,'[]','succeeded',1.79858451504620575904e+09,1.79858451504620575904e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'ceff06b729844a01943f6263973ddc1a','2b50479af577ed9849e44fb6adebb555b03dc95f3bfb5297a7649037025f3284','0c8cb5fbca86f2a59c7e3b186a1ad2c8dd1783bbc828d24633af054f6fc2828e','[["result", "done 4"], ["form", {}]]','19c7d3f6f9c2c834109f8640f9e964ae7580406fe54379b3418f2dedfa9203bd','["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "a99e4d833b6a4b04bd0e186eb910ac92"]',NULL,NULL,NULL);
INSERT INTO "feedback_approvals" VALUES('d5fdc94c549f4033','cancel','low',NULL,NULL,'[]','succeeded',1.79858451508413791659e+09,1.79858451508413791659e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'46e63b99a16b411281f418430914ef89','c4f3973d4fcf96a8c90c5685e2b96f81ef4e44ce79ec28a44fdfd67a9028ffa5','e4516d148a54a569a90cc516b1e8957d24da928db4d442c19ad704818de76d4e','[["result", "done 5"], ["form", {}]]','12ec475f1c4035de43d61b9e1e54962740c9cc32ed04d14b3ba47717f801fcbe','["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "a99e4d833b6a4b04bd0e186eb910ac92"]',NULL,NULL,NULL);
INSERT INTO "feedback_approvals" VALUES('13f6e232fc484851','cancel','low',NULL,NULL,'[]','succeeded',1.79858451510396289826e+09,1.79858451510396289826e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'2c14465f32b347e38596d6c8c4f306dd','054275589f9f8f5e5ab31a3044f9b2cc154c619eddf5423f2aa8d61cf547bf79','d58ac8466ffd05388a1da9774a72914003701fdd0d41c0c1d2ed08e2018831d3','[["result", "done 6"], ["form", {}]]','75ad0ee948b73c5a9a3c68f85e4854ee670830b2eeb80f2baefc13641ab7e518','["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "a99e4d833b6a4b04bd0e186eb910ac92"]',NULL,NULL,NULL);
INSERT INTO "feedback_approvals" VALUES('ae0509b7ee444687','cancel','low',NULL,NULL,'[]','succeeded',1.79858451512560033793e+09,1.79858451512560033793e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'50e28fb221ea4b47b70686aaf8411f96','e3d6f9a8198323652ce68e85013157f05d5ed73db52afffa823a657ddff06334','6c0bc88cc8b7a86bbaf9a2ddbbcb713c652a1c0bad78c056c7cc5dc9c88132af','[["result", "done 7"], ["form", {}]]','e3d6f9a8198323652ce68e85013157f05d5ed73db52afffa823a657ddff06334','["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "a99e4d833b6a4b04bd0e186eb910ac92"]',NULL,NULL,NULL);
INSERT INTO "feedback_approvals" VALUES('50e380cd419243fc','cancel','low',NULL,NULL,'[]','succeeded',1.79858451515297079088e+09,1.79858451515297079088e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'9efd0790be6d4b74a5edd65435a8de09','8d2cece38e0a371f5b371108dc009de6d02e62b6221e7e8943d506dc6276f90d','d476d8959fd7a7efdcb21e48bedc740285ad2e0dd8b9320bc025cf3dcef7d162','[["result", "done 8"], ["form", {}]]','b14c6d334e405bc90a2e3f66ab86f7e99374b88e8821fb65b844325928bbdb23','["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "a99e4d833b6a4b04bd0e186eb910ac92"]',NULL,NULL,NULL);
INSERT INTO "feedback_approvals" VALUES('649a648d352c4ab6','cancel','low',NULL,NULL,'[]','succeeded',1.79858451517744684215e+09,1.79858451517744684215e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'e3b8c08de7264ba1a2585ba1f47aa56c','efa0e973352d5247a4078bfcd022c14a84e90561adc7eeb78a862c9296229240','f3787bf79419853f5a2cf970bb75bdd331b69d86ad1da0bf2d3d5a4da657ba10','[["result", "done 9"], ["form", {}]]','a54809a87038d87199022fb994a2ca7a1593d2335f9ee45796215f4c7c53f584','["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "a99e4d833b6a4b04bd0e186eb910ac92"]',NULL,NULL,NULL);
INSERT INTO "feedback_approvals" VALUES('016b13a04ff244a3','ship','low',NULL,NULL,'[]','succeeded',1.79858451521772384641e+09,1.79858451521772384641e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'f28d9c3f11294b089a60a494eae2cbcf','8a755e12327275c719c0be7407d84064acd1f757365f43f8ce1c6f6a1c7954bc','5215160302ebb6f613bbffe1a8d34a2b183d0f3a98c979f11609fda84fb327d7','[["result", "done 10"], ["form", {}]]','91f7379b1824bb5aaa99624793aeddf067fdd6801f09fe74974bd14c3bfa9edc','["tests.oversight.frozen_keys.actions_in.<locals>.ship", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "966e5fcec9f74ad39aec057427530c82"]',NULL,NULL,NULL);
CREATE TABLE feedback_events (
    number INTEGER NOT NULL,
    time DOUBLE NOT NULL,
    kind TEXT NOT NULL,
    action TEXT NOT NULL,
    action_id TEXT,
    actor TEXT NOT NULL,
    trace_id TEXT,
    details TEXT NOT NULL,
    PRIMARY KEY (number)
);
INSERT INTO "feedback_events" VALUES(1,1.79858451497105455403e+09,'started','cancel','dc96c74961474a81','app@host:1231',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(2,1.79858451498717713352e+09,'succeeded','cancel','dc96c74961474a81','app@host:1231',NULL,'{"result": "done 1"}');
INSERT INTO "feedback_events" VALUES(3,1.79858451500179457663e+09,'started','cancel','b0d1f6f633ea4cce','app@host:1231',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(4,1.79858451501408624648e+09,'succeeded','cancel','b0d1f6f633ea4cce','app@host:1231',NULL,'{"result": "done 2"}');
INSERT INTO "feedback_events" VALUES(5,1.7985845150211565495e+09,'started','cancel','b12ed08e6a454df9','app@host:1231',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(6,1.79858451503133368485e+09,'succeeded','cancel','b12ed08e6a454df9','app@host:1231',NULL,'{"result": "done 3"}');
INSERT INTO "feedback_events" VALUES(7,1.79858451504816269873e+09,'started','cancel','84e28e8287ce49a7','app@host:1231',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(8,1.79858451506766748423e+09,'succeeded','cancel','84e28e8287ce49a7','app@host:1231',NULL,'{"result": "done 4"}');
INSERT INTO "feedback_events" VALUES(9,1.79858451508620309825e+09,'started','cancel','d5fdc94c549f4033','app@host:1231',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(10,1.79858451509493303299e+09,'succeeded','cancel','d5fdc94c549f4033','app@host:1231',NULL,'{"result": "done 5"}');
INSERT INTO "feedback_events" VALUES(11,1.79858451510591483115e+09,'started','cancel','13f6e232fc484851','app@host:1231',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(12,1.79858451511304545406e+09,'succeeded','cancel','13f6e232fc484851','app@host:1231',NULL,'{"result": "done 6"}');
INSERT INTO "feedback_events" VALUES(13,1.79858451512750720973e+09,'started','cancel','ae0509b7ee444687','app@host:1231',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(14,1.79858451513820600514e+09,'succeeded','cancel','ae0509b7ee444687','app@host:1231',NULL,'{"result": "done 7"}');
INSERT INTO "feedback_events" VALUES(15,1.79858451515497231483e+09,'started','cancel','50e380cd419243fc','app@host:1231',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(16,1.79858451516781806941e+09,'succeeded','cancel','50e380cd419243fc','app@host:1231',NULL,'{"result": "done 8"}');
INSERT INTO "feedback_events" VALUES(17,1.79858451517932081218e+09,'started','cancel','649a648d352c4ab6','app@host:1231',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(18,1.79858451520089077948e+09,'succeeded','cancel','649a648d352c4ab6','app@host:1231',NULL,'{"result": "done 9"}');
INSERT INTO "feedback_events" VALUES(19,1.7985845152196831703e+09,'started','ship','016b13a04ff244a3','app@host:1231',NULL,'{"arguments": {"job": 9.0, "parcel": {"Parcel": {"sizes": [8, 1], "weight": "1.50"}}}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(20,1.79858451522431755063e+09,'succeeded','ship','016b13a04ff244a3','app@host:1231',NULL,'{"result": "done 10"}');
CREATE TABLE feedback_schema (
    version INTEGER NOT NULL
);
INSERT INTO "feedback_schema" VALUES(3);
CREATE INDEX feedback_approvals_by_risk ON feedback_approvals (status, risk, opened_at, id);
CREATE INDEX feedback_approvals_by_settling ON feedback_approvals (settled_at, id);
CREATE INDEX feedback_approvals_by_outcome ON feedback_approvals (status, settled_at, id);
CREATE INDEX ix_feedback_approvals_is_in_metrics ON feedback_approvals (is_in_metrics);
CREATE INDEX feedback_approvals_by_both ON feedback_approvals (status, action, risk, opened_at, id);
CREATE UNIQUE INDEX feedback_approvals_by_key ON feedback_approvals (key_digest);
CREATE INDEX feedback_approvals_by_age ON feedback_approvals (status, opened_at, id);
CREATE INDEX feedback_approvals_by_expiry ON feedback_approvals (status, expires_at);
CREATE INDEX feedback_approvals_by_callers ON feedback_approvals (status, callers);
CREATE INDEX feedback_approvals_by_person ON feedback_approvals (decided_by, settled_at, id);
CREATE UNIQUE INDEX feedback_approvals_by_value ON feedback_approvals (value_digest);
CREATE INDEX feedback_approvals_by_past_action ON feedback_approvals (action, settled_at, id);
CREATE INDEX feedback_approvals_by_action ON feedback_approvals (status, action, opened_at, id);
CREATE INDEX feedback_events_by_action_id ON feedback_events (action_id, kind);
CREATE INDEX feedback_events_by_kind ON feedback_events (kind, number);
CREATE TRIGGER feedback_events_no_update BEFORE update ON feedback_events BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER feedback_events_no_delete BEFORE delete ON feedback_events BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER feedback_events_no_replace BEFORE INSERT ON feedback_events WHEN NEW.number > 0 AND EXISTS (SELECT 1 FROM feedback_events WHERE number = NEW.number) BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
COMMIT;

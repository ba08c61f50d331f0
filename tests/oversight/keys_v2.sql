-- Keys as release 14ea458 wrote them, by frozen_keys.py. Every release must open it; never regenerate it.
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
    PRIMARY KEY (id)
);
INSERT INTO "feedback_approvals" VALUES('9345b944f1304025','cancel','low',NULL,NULL,'[]','succeeded',1.7985845113933362961e+09,1.7985845113933362961e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'1e44d12439e9460fafbdb509783dd21c','d989ef1d3bc39b61adb2363f999ee1ccc7f9b8894c4b68c32c3cf2d2b198ba03','2a8e80292629e984069bdf7e0ffd41f560c3dc6066db4b179bc53a151a283295','[["result", "done 1"], ["form", {}]]');
INSERT INTO "feedback_approvals" VALUES('b3f5a547def64510','cancel','low',NULL,NULL,'[]','succeeded',1798584511.44385,1798584511.44385,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'3c7149f1a3814b00b1b094ac191011e2','0d8f488d13282ba69f0b932c3c35ce37f212b3cfbf0b6032a5ce3561797be784','5e4837b9537a6d313cb8005806ab48af8aa40e36932183c1225d6af925dd854d','[["result", "done 2"], ["form", {}]]');
INSERT INTO "feedback_approvals" VALUES('89e4331c9a0640bd','cancel','low',NULL,NULL,'[]','succeeded',1.79858451148737335202e+09,1.79858451148737335202e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'e8ed472749504364a0d906caed245363','91a80bdf33656dc02b29080853b3ed1becb12d0fbef910b3d89580096f80c692','d746b352da0e40e089e446cf650feba64fc109475fdcc8da5accb9c3bb3494f7','[["result", "done 3"], ["form", {}]]');
INSERT INTO "feedback_approvals" VALUES('ed0ffd0389294c89','cancel','low',NULL,NULL,'[]','succeeded',1.79858451152761316294e+09,1.79858451152761316294e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'8581869d3c15475089392675494b2a2b','2b50479af577ed9849e44fb6adebb555b03dc95f3bfb5297a7649037025f3284','db88eff9da94af47705f28d8767544a6c4c19e81b7f166a84aa2d853744911d6','[["result", "done 4"], ["form", {}]]');
INSERT INTO "feedback_approvals" VALUES('62178178483a463f','cancel','low',NULL,NULL,'[]','succeeded',1.79858451157960414889e+09,1.79858451157960414889e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'8a3fa446f80f4ad2885e3483dc2b0e43','c4f3973d4fcf96a8c90c5685e2b96f81ef4e44ce79ec28a44fdfd67a9028ffa5','4a3677fd8a361102988294103e8f06b35a7146ee979dbcbfa80c0913342ebf71','[["result", "done 5"], ["form", {}]]');
INSERT INTO "feedback_approvals" VALUES('c2faf363fcf94bd4','cancel','low',NULL,NULL,'[]','succeeded',1.79858451162420129778e+09,1.79858451162420129778e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'26a3dfd8b5f0499d87e242ae0db6c796','054275589f9f8f5e5ab31a3044f9b2cc154c619eddf5423f2aa8d61cf547bf79','93a11c4e2730311b9af60933c43392a33f5f3ab7df7cb5b3bb02e70438eee6e5','[["result", "done 6"], ["form", {}]]');
INSERT INTO "feedback_approvals" VALUES('3964841c1b314267','cancel','low',NULL,NULL,'[]','succeeded',1.7985845116630737781e+09,1.7985845116630737781e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'95c56537e33946efb1e24baa186c6eca','e3d6f9a8198323652ce68e85013157f05d5ed73db52afffa823a657ddff06334','6c0bc88cc8b7a86bbaf9a2ddbbcb713c652a1c0bad78c056c7cc5dc9c88132af','[["result", "done 7"], ["form", {}]]');
INSERT INTO "feedback_approvals" VALUES('bd719e27c7ea4193','cancel','low',NULL,NULL,'[]','succeeded',1.79858451170276951785e+09,1.79858451170276951785e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'8c83a5e54fbd4a8799ab6776dbff7612','8d2cece38e0a371f5b371108dc009de6d02e62b6221e7e8943d506dc6276f90d','87cd3fee3d0062c8ce254ed615a14f8abb73cdc9acfd159cb4de67c07b5d8ca3','[["result", "done 8"], ["form", {}]]');
INSERT INTO "feedback_approvals" VALUES('36e8b095f94a43e0','cancel','low',NULL,NULL,'[]','succeeded',1.79858451173632502553e+09,1.79858451173632502553e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'1e82bd77b7bb40d9bd9dc7b3ad541147','efa0e973352d5247a4078bfcd022c14a84e90561adc7eeb78a862c9296229240','47f19b70d3a7faad71926ad8a56669b3d800bf4149ccf3dd30beb2aac3a96fb5','[["result", "done 9"], ["form", {}]]');
INSERT INTO "feedback_approvals" VALUES('9d7edc40e8a741e8','ship','low',NULL,NULL,'[]','succeeded',1.79858451175101590152e+09,1.79858451175101590152e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,'[]',NULL,NULL,0,'321cef1c7e3d408597a0ebf1fb396cd9','8a755e12327275c719c0be7407d84064acd1f757365f43f8ce1c6f6a1c7954bc','381b3ac037526d7e1335bbe17849186a4f3292e117d99cb6415dc159342b36f6','[["result", "done 10"], ["form", {}]]');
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
INSERT INTO "feedback_events" VALUES(1,1.79858451139590573312e+09,'started','cancel','9345b944f1304025','app@host:1056',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(2,1.79858451142384529117e+09,'succeeded','cancel','9345b944f1304025','app@host:1056',NULL,'{"result": "done 1"}');
INSERT INTO "feedback_events" VALUES(3,1.79858451144934821126e+09,'started','cancel','b3f5a547def64510','app@host:1056',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(4,1.79858451147118711477e+09,'succeeded','cancel','b3f5a547def64510','app@host:1056',NULL,'{"result": "done 2"}');
INSERT INTO "feedback_events" VALUES(5,1.79858451148846316342e+09,'started','cancel','89e4331c9a0640bd','app@host:1056',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(6,1.7985845115009229183e+09,'succeeded','cancel','89e4331c9a0640bd','app@host:1056',NULL,'{"result": "done 3"}');
INSERT INTO "feedback_events" VALUES(7,1.79858451152877974509e+09,'started','cancel','ed0ffd0389294c89','app@host:1056',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(8,1.79858451155289435384e+09,'succeeded','cancel','ed0ffd0389294c89','app@host:1056',NULL,'{"result": "done 4"}');
INSERT INTO "feedback_events" VALUES(9,1.79858451158079195027e+09,'started','cancel','62178178483a463f','app@host:1056',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(10,1.79858451160287880895e+09,'succeeded','cancel','62178178483a463f','app@host:1056',NULL,'{"result": "done 5"}');
INSERT INTO "feedback_events" VALUES(11,1.79858451162789249422e+09,'started','cancel','c2faf363fcf94bd4','app@host:1056',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(12,1.79858451164252138142e+09,'succeeded','cancel','c2faf363fcf94bd4','app@host:1056',NULL,'{"result": "done 6"}');
INSERT INTO "feedback_events" VALUES(13,1.79858451166413521767e+09,'started','cancel','3964841c1b314267','app@host:1056',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(14,1.79858451168290877338e+09,'succeeded','cancel','3964841c1b314267','app@host:1056',NULL,'{"result": "done 7"}');
INSERT INTO "feedback_events" VALUES(15,1.79858451170377063753e+09,'started','cancel','bd719e27c7ea4193','app@host:1056',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(16,1.7985845117248044014e+09,'succeeded','cancel','bd719e27c7ea4193','app@host:1056',NULL,'{"result": "done 8"}');
INSERT INTO "feedback_events" VALUES(17,1.79858451173774075513e+09,'started','cancel','36e8b095f94a43e0','app@host:1056',NULL,'{"arguments": {}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(18,1.79858451174194359772e+09,'succeeded','cancel','36e8b095f94a43e0','app@host:1056',NULL,'{"result": "done 9"}');
INSERT INTO "feedback_events" VALUES(19,1.79858451175784325596e+09,'started','ship','9d7edc40e8a741e8','app@host:1056',NULL,'{"arguments": {"job": 9.0, "parcel": {"Parcel": {"sizes": [8, 1], "weight": "1.50"}}}, "risk": "low"}');
INSERT INTO "feedback_events" VALUES(20,1798584511.76849,'succeeded','ship','9d7edc40e8a741e8','app@host:1056',NULL,'{"result": "done 10"}');
CREATE TABLE feedback_schema (
    version INTEGER NOT NULL
);
INSERT INTO "feedback_schema" VALUES(2);
CREATE INDEX feedback_approvals_by_risk ON feedback_approvals (status, risk, opened_at, id);
CREATE INDEX feedback_approvals_by_both ON feedback_approvals (status, action, risk, opened_at, id);
CREATE INDEX feedback_approvals_by_expiry ON feedback_approvals (status, expires_at);
CREATE UNIQUE INDEX feedback_approvals_by_key ON feedback_approvals (key_digest);
CREATE INDEX ix_feedback_approvals_is_in_metrics ON feedback_approvals (is_in_metrics);
CREATE INDEX feedback_approvals_by_age ON feedback_approvals (status, opened_at, id);
CREATE INDEX feedback_approvals_by_callers ON feedback_approvals (status, callers);
CREATE INDEX feedback_approvals_by_settling ON feedback_approvals (settled_at, id);
CREATE INDEX feedback_approvals_by_action ON feedback_approvals (status, action, opened_at, id);
CREATE INDEX feedback_approvals_by_outcome ON feedback_approvals (status, settled_at, id);
CREATE INDEX feedback_events_by_action_id ON feedback_events (action_id, kind);
CREATE INDEX feedback_events_by_kind ON feedback_events (kind, number);
CREATE TRIGGER feedback_events_no_update BEFORE update ON feedback_events BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER feedback_events_no_delete BEFORE delete ON feedback_events BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER feedback_events_no_replace BEFORE INSERT ON feedback_events WHEN NEW.number > 0 AND EXISTS (SELECT 1 FROM feedback_events WHERE number = NEW.number) BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
COMMIT;

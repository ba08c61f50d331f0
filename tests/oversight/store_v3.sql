-- A store as schema version 3 wrote it. Every release must open it; never regenerate it.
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
INSERT INTO "feedback_approvals" VALUES('ac714bfc058647fb','refund','high',NULL,NULL,'[]','succeeded',1.79858451732630681991e+09,2.11394451733501100541e+09,'approved','reviewer',1.79858451733501100537e+09,'null',NULL,NULL,0,'[["job", "done"]]',NULL,1.79858451733501100537e+09,0,'3a9e7795936b4c24b148bf68aac41ab8','02ea1a3f087788a4f20343bc8d856ee74a4d616461688939620c5b7beab0d42a','c239e2a71721e198cb264ff2d5cf10da140a851c97c9ff77fd96e40c25e00202','[["result", {"total": {"$type": "Decimal", "value": "80.00"}, "reason": "late"}], ["form", {"unset": {}}]]','02ea1a3f087788a4f20343bc8d856ee74a4d616461688939620c5b7beab0d42a','["tests.oversight.test_migration.refund_in.<locals>.refund", "bef8002df4a4b58f", "NoneType", "3228a59b8d473b40", "0fd8676d2d784614bd518e69b1b87d20"]',NULL,'ac714bfc058647fb
refund
done
80.00
a
b
<reason.late: ''late''>
reviewer
',NULL);
INSERT INTO "feedback_approvals" VALUES('bdc66d4ea4784f4f','refund','high',NULL,NULL,'[]','failed',1.79858451735557198529e+09,2.11394451736012220391e+09,'approved','reviewer',1.79858451736012220378e+09,'null',NULL,NULL,0,'[["job", "failed"]]',NULL,1.79858451736012220378e+09,0,'470c1a8b5937432fa1cdf7704217ab46','f876009deb11851533da12f8f58ce44d8628f85768233a10536487884e31c7c2','4e80749f65612ecf281bc607b76173f3ec04dc25e0b53be3500f22c2a50f6932','[["error", "OSError"], ["message", "declined"]]','f876009deb11851533da12f8f58ce44d8628f85768233a10536487884e31c7c2','["tests.oversight.test_migration.refund_in.<locals>.refund", "bef8002df4a4b58f", "NoneType", "3228a59b8d473b40", "0fd8676d2d784614bd518e69b1b87d20"]',NULL,'bdc66d4ea4784f4f
refund
failed
80.00
a
b
<reason.late: ''late''>
reviewer
',NULL);
INSERT INTO "feedback_approvals" VALUES('dddaa156c0d64717','refund','high',NULL,NULL,'[]','rejected',1.79858451737868881223e+09,2.11394451738343882554e+09,'rejected','reviewer',1.79858451738343882563e+09,'"Too much."',NULL,NULL,0,'[["job", "rejected"]]',NULL,1.79858451738343882563e+09,1,NULL,'594e8d8ae5b6314659efa335f05e48c79f048454b2df537133078d31ac13c167','eb1eb0173babdd14cbff7d522f7c473571ee95f53ee4c77ba89195fb927d4e29',NULL,'594e8d8ae5b6314659efa335f05e48c79f048454b2df537133078d31ac13c167','["tests.oversight.test_migration.refund_in.<locals>.refund", "bef8002df4a4b58f", "NoneType", "3228a59b8d473b40", "0fd8676d2d784614bd518e69b1b87d20"]',NULL,'dddaa156c0d64717
refund
rejected
80.00
a
b
<reason.late: ''late''>
reviewer
too much.
',NULL);
INSERT INTO "feedback_approvals" VALUES('6bc5b0f20a3e4fb4','refund','high','""','[["order", {"total": "80.00", "note": null}], ["tags", {"$type": "frozenset", "value": ["a", "b"]}], ["reason", "late"]]','[]','approved',1.79858451739274024963e+09,2.1139445173991043567e+09,'edited','reviewer',1.79858451739910435679e+09,'null','[["order", {"total": {"$type": "Decimal", "value": "8.50"}}]]',NULL,0,'[["job", "edited"]]','[["order", {"shape": {"type": "record", "fields": {"total": {"type": "Decimal", "limits": {"gt": 0}}, "note": {"type": "union", "of": [{"type": "str"}, {"type": "NoneType"}]}}, "required": ["total"], "is_open": false}, "unset": {"": ["note"]}, "is_private": false}], ["tags", {"shape": {"type": "any"}}], ["reason", {"shape": {"type": "choice", "values": ["late"]}, "unset": {}, "is_private": false}]]',1.79858451739910435679e+09,1,NULL,'52011f421dcf769520746b5b93f43f62dd1a28cecce378b1e403682d6aa449c0','f270d4c5d96ffcbb6c5c719c922e1842e4cfa6963d243c20f0a17695967026b4',NULL,'52011f421dcf769520746b5b93f43f62dd1a28cecce378b1e403682d6aa449c0','["tests.oversight.test_migration.refund_in.<locals>.refund", "bef8002df4a4b58f", "NoneType", "3228a59b8d473b40", "0fd8676d2d784614bd518e69b1b87d20"]',NULL,'6bc5b0f20a3e4fb4
refund
edited
80.00
a
b
<reason.late: ''late''>
reviewer
8.50
','late
');
INSERT INTO "feedback_approvals" VALUES('f1ce6d5ed6604ea5','refund','high','""','[["order", {"total": "80.00", "note": null}], ["tags", {"$type": "frozenset", "value": ["a", "b"]}], ["reason", "late"]]','[]','pending',1.79858451741231131553e+09,2.11394451741231131545e+09,NULL,NULL,NULL,NULL,NULL,NULL,0,'[["job", "pending"]]','[["order", {"shape": {"type": "record", "fields": {"total": {"type": "Decimal", "limits": {"gt": 0}}, "note": {"type": "union", "of": [{"type": "str"}, {"type": "NoneType"}]}}, "required": ["total"], "is_open": false}, "unset": {"": ["note"]}, "is_private": false}], ["tags", {"shape": {"type": "any"}}], ["reason", {"shape": {"type": "choice", "values": ["late"]}, "unset": {}, "is_private": false}]]',NULL,1,NULL,'354cca2c8c2ca2c704803374d35d5b3ea6142f0155134e6b7980b5354bd4be81','c03bce94e72c3102b76c6df8960fc59863d940e87ebcf566e366957a3c8e6d35',NULL,'354cca2c8c2ca2c704803374d35d5b3ea6142f0155134e6b7980b5354bd4be81','["tests.oversight.test_migration.refund_in.<locals>.refund", "bef8002df4a4b58f", "NoneType", "3228a59b8d473b40", "0fd8676d2d784614bd518e69b1b87d20"]',NULL,'f1ce6d5ed6604ea5
refund
pending
80.00
a
b
<reason.late: ''late''>
','late
');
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
INSERT INTO "feedback_events" VALUES(1,1.79858451732910156256e+09,'requested','refund','ac714bfc058647fb','app@host:1291',NULL,'{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["a", "b"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high", "about": {"job": "done"}}');
INSERT INTO "feedback_events" VALUES(2,1.79858451733692646028e+09,'approved','refund','ac714bfc058647fb','reviewer',NULL,'{}');
INSERT INTO "feedback_events" VALUES(3,1.79858451734623169902e+09,'started','refund','ac714bfc058647fb','app@host:1291',NULL,'{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["a", "b"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high"}');
INSERT INTO "feedback_events" VALUES(4,1.79858451734980654716e+09,'succeeded','refund','ac714bfc058647fb','app@host:1291',NULL,'{"result": {"Receipt": {"total": "80.00", "reason": "<Reason.LATE: ''late''>"}}}');
INSERT INTO "feedback_events" VALUES(5,1.79858451735706186295e+09,'requested','refund','bdc66d4ea4784f4f','app@host:1291',NULL,'{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["a", "b"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high", "about": {"job": "failed"}}');
INSERT INTO "feedback_events" VALUES(6,1.79858451736146187781e+09,'approved','refund','bdc66d4ea4784f4f','reviewer',NULL,'{}');
INSERT INTO "feedback_events" VALUES(7,1.79858451736963295937e+09,'started','refund','bdc66d4ea4784f4f','app@host:1291',NULL,'{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["a", "b"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high"}');
INSERT INTO "feedback_events" VALUES(8,1.79858451737262582778e+09,'failed','refund','bdc66d4ea4784f4f','app@host:1291',NULL,'{"error": "OSError", "message": "declined"}');
INSERT INTO "feedback_events" VALUES(9,1.79858451738017415997e+09,'requested','refund','dddaa156c0d64717','app@host:1291',NULL,'{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["a", "b"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high", "about": {"job": "rejected"}}');
INSERT INTO "feedback_events" VALUES(10,1.79858451738571476939e+09,'rejected','refund','dddaa156c0d64717','reviewer',NULL,'{"reason": "Too much."}');
INSERT INTO "feedback_events" VALUES(11,1.7985845173941774368e+09,'requested','refund','6bc5b0f20a3e4fb4','app@host:1291',NULL,'{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["a", "b"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high", "about": {"job": "edited"}}');
INSERT INTO "feedback_events" VALUES(12,1.79858451740117335324e+09,'edited','refund','6bc5b0f20a3e4fb4','reviewer',NULL,'{"arguments": {"order": {"total": "8.50"}}}');
INSERT INTO "feedback_events" VALUES(13,1.79858451741479110717e+09,'requested','refund','f1ce6d5ed6604ea5','app@host:1291',NULL,'{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["a", "b"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high", "about": {"job": "pending"}}');
CREATE TABLE feedback_schema (
    version INTEGER NOT NULL
);
INSERT INTO "feedback_schema" VALUES(3);
CREATE INDEX feedback_approvals_by_person ON feedback_approvals (decided_by, settled_at, id);
CREATE INDEX feedback_approvals_by_past_action ON feedback_approvals (action, settled_at, id);
CREATE UNIQUE INDEX feedback_approvals_by_key ON feedback_approvals (key_digest);
CREATE INDEX feedback_approvals_by_callers ON feedback_approvals (status, callers);
CREATE INDEX feedback_approvals_by_age ON feedback_approvals (status, opened_at, id);
CREATE INDEX feedback_approvals_by_settling ON feedback_approvals (settled_at, id);
CREATE INDEX feedback_approvals_by_action ON feedback_approvals (status, action, opened_at, id);
CREATE INDEX feedback_approvals_by_risk ON feedback_approvals (status, risk, opened_at, id);
CREATE INDEX feedback_approvals_by_outcome ON feedback_approvals (status, settled_at, id);
CREATE INDEX ix_feedback_approvals_is_in_metrics ON feedback_approvals (is_in_metrics);
CREATE INDEX feedback_approvals_by_both ON feedback_approvals (status, action, risk, opened_at, id);
CREATE INDEX feedback_approvals_by_expiry ON feedback_approvals (status, expires_at);
CREATE UNIQUE INDEX feedback_approvals_by_value ON feedback_approvals (value_digest);
CREATE INDEX feedback_events_by_kind ON feedback_events (kind, number);
CREATE INDEX feedback_events_by_action_id ON feedback_events (action_id, kind);
CREATE TRIGGER feedback_events_no_update BEFORE update ON feedback_events BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER feedback_events_no_delete BEFORE delete ON feedback_events BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER feedback_events_no_replace BEFORE INSERT ON feedback_events WHEN NEW.number > 0 AND EXISTS (SELECT 1 FROM feedback_events WHERE number = NEW.number) BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
COMMIT;

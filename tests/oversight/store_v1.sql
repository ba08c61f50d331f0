-- A store as schema version 1 wrote it. Every release must open it; never regenerate it.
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
	PRIMARY KEY (id)
);
INSERT INTO "feedback_approvals" VALUES('5079fbbc5df843d5','pay','high',NULL,NULL,'[]','succeeded',1.798197879839730978e+09,2.11355787987480831153e+09,'approved','reviewer',1.79819787987480831153e+09,'null',NULL,NULL,0);
INSERT INTO "feedback_approvals" VALUES('59142dbb54cb4b9d','pay','high',NULL,NULL,'[]','rejected',1.79819787993146824834e+09,2.1135578799501347541e+09,'rejected','reviewer',1.79819787995013475418e+09,'"Too much."',NULL,NULL,0);
INSERT INTO "feedback_approvals" VALUES('135c5a041431418a','pay','high','""','[["to", "cy"], ["amount", {"$type": "Decimal", "value": "9.99"}]]','[]','approved',1.79819787996934533124e+09,2.11355787998517799367e+09,'edited','reviewer',1.79819787998517799376e+09,'null','[["amount", {"$type": "Decimal", "value": "2.50"}]]',NULL,0);
INSERT INTO "feedback_approvals" VALUES('d8b71f987c114606','pay','high','""','[["to", "di"], ["amount", 5]]','[]','pending',1.79819787999991655353e+09,2.11355787999991655344e+09,NULL,NULL,NULL,NULL,NULL,NULL,0);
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
INSERT INTO "feedback_events" VALUES(1,1798197879.84487,'requested','pay','5079fbbc5df843d5','app@host:4377',NULL,'{"arguments": {"to": "al", "amount": 5}, "risk": "high"}');
INSERT INTO "feedback_events" VALUES(2,1.79819787987951326367e+09,'approved','pay','5079fbbc5df843d5','reviewer',NULL,'{}');
INSERT INTO "feedback_events" VALUES(3,1.79819787990510535245e+09,'started','pay','5079fbbc5df843d5','app@host:4377',NULL,'{"arguments": {"to": "al", "amount": 5}, "risk": "high"}');
INSERT INTO "feedback_events" VALUES(4,1.79819787991946959497e+09,'succeeded','pay','5079fbbc5df843d5','app@host:4377',NULL,'{"result": "paid"}');
INSERT INTO "feedback_events" VALUES(5,1.79819787993438625337e+09,'requested','pay','59142dbb54cb4b9d','app@host:4377',NULL,'{"arguments": {"to": "bo", "amount": 5}, "risk": "high"}');
INSERT INTO "feedback_events" VALUES(6,1.79819787995476460459e+09,'rejected','pay','59142dbb54cb4b9d','reviewer',NULL,'{"reason": "Too much."}');
INSERT INTO "feedback_events" VALUES(7,1.79819787997210693356e+09,'requested','pay','135c5a041431418a','app@host:4377',NULL,'{"arguments": {"to": "cy", "amount": "9.99"}, "risk": "high"}');
INSERT INTO "feedback_events" VALUES(8,1.79819787998750281335e+09,'edited','pay','135c5a041431418a','reviewer',NULL,'{"arguments": {"amount": "2.50"}}');
INSERT INTO "feedback_events" VALUES(9,1.79819788000325536721e+09,'requested','pay','d8b71f987c114606','app@host:4377',NULL,'{"arguments": {"to": "di", "amount": 5}, "risk": "high"}');
CREATE TABLE feedback_schema (
	version INTEGER NOT NULL
);
INSERT INTO "feedback_schema" VALUES(1);
CREATE INDEX ix_feedback_approvals_status ON feedback_approvals (status);
CREATE INDEX ix_feedback_approvals_is_in_metrics ON feedback_approvals (is_in_metrics);
CREATE INDEX ix_feedback_events_action_id ON feedback_events (action_id);
CREATE TRIGGER feedback_events_no_update BEFORE update ON feedback_events BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER feedback_events_no_delete BEFORE delete ON feedback_events BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
COMMIT;

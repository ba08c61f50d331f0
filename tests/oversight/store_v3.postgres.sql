-- A store as schema version 3 wrote it. Every release must open it; never regenerate it.
CREATE FUNCTION public.feedback_refuse() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN RAISE EXCEPTION 'the audit trail is append-only'; END $$;
CREATE TABLE public.feedback_approvals (
    id text NOT NULL,
    action text NOT NULL,
    risk text NOT NULL,
    note text,
    arguments text,
    omitted text NOT NULL,
    status text NOT NULL,
    opened_at double precision NOT NULL,
    expires_at double precision NOT NULL,
    decision text,
    decided_by text,
    decided_at double precision,
    reason text,
    edits text,
    trace_id text,
    is_in_metrics boolean NOT NULL,
    about text,
    forms text,
    settled_at double precision,
    callers integer DEFAULT 0 NOT NULL,
    claim text,
    key_digest text,
    fingerprint text,
    ending text,
    value_digest text,
    origin text,
    revises text,
    search_text text,
    search_while_open text
);
CREATE TABLE public.feedback_events (
    number bigint NOT NULL,
    "time" double precision NOT NULL,
    kind text NOT NULL,
    action text NOT NULL,
    action_id text,
    actor text NOT NULL,
    trace_id text,
    details text NOT NULL
);
CREATE SEQUENCE public.feedback_events_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.feedback_events_number_seq OWNED BY public.feedback_events.number;
CREATE TABLE public.feedback_schema (
    version integer NOT NULL
);
ALTER TABLE ONLY public.feedback_events ALTER COLUMN number SET DEFAULT nextval('public.feedback_events_number_seq'::regclass);
INSERT INTO public.feedback_approvals VALUES ('e71a8f76d0064010', 'refund', 'high', NULL, NULL, '[]', 'succeeded', 1798584518.5163727, 2113944518.5248466, 'approved', 'reviewer', 1798584518.5248466, 'null', NULL, NULL, false, '[["job", "done"]]', NULL, 1798584518.5248466, 0, '736f13815b6041bc812ff017214d03f7', '02ea1a3f087788a4f20343bc8d856ee74a4d616461688939620c5b7beab0d42a', 'c239e2a71721e198cb264ff2d5cf10da140a851c97c9ff77fd96e40c25e00202', '[["result", {"total": {"$type": "Decimal", "value": "80.00"}, "reason": "late"}], ["form", {"unset": {}}]]', '02ea1a3f087788a4f20343bc8d856ee74a4d616461688939620c5b7beab0d42a', '["tests.oversight.test_migration.refund_in.<locals>.refund", "bef8002df4a4b58f", "NoneType", "3228a59b8d473b40", "1034d9617cbd47c4a13b91820ded5e16"]', NULL, 'e71a8f76d0064010
refund
done
80.00
b
a
<reason.late: ''late''>
reviewer
', NULL);
INSERT INTO public.feedback_approvals VALUES ('b696c0d27d194857', 'refund', 'high', NULL, NULL, '[]', 'failed', 1798584518.545069, 2113944518.5489147, 'approved', 'reviewer', 1798584518.5489147, 'null', NULL, NULL, false, '[["job", "failed"]]', NULL, 1798584518.5489147, 0, '722c1c0a0cac4a63a87d39ecba056d62', 'f876009deb11851533da12f8f58ce44d8628f85768233a10536487884e31c7c2', '4e80749f65612ecf281bc607b76173f3ec04dc25e0b53be3500f22c2a50f6932', '[["error", "OSError"], ["message", "declined"]]', 'f876009deb11851533da12f8f58ce44d8628f85768233a10536487884e31c7c2', '["tests.oversight.test_migration.refund_in.<locals>.refund", "bef8002df4a4b58f", "NoneType", "3228a59b8d473b40", "1034d9617cbd47c4a13b91820ded5e16"]', NULL, 'b696c0d27d194857
refund
failed
80.00
b
a
<reason.late: ''late''>
reviewer
', NULL);
INSERT INTO public.feedback_approvals VALUES ('9550699040b44ffa', 'refund', 'high', NULL, NULL, '[]', 'rejected', 1798584518.5646827, 2113944518.5685096, 'rejected', 'reviewer', 1798584518.5685096, '"Too much."', NULL, NULL, false, '[["job", "rejected"]]', NULL, 1798584518.5685096, 1, NULL, '594e8d8ae5b6314659efa335f05e48c79f048454b2df537133078d31ac13c167', 'eb1eb0173babdd14cbff7d522f7c473571ee95f53ee4c77ba89195fb927d4e29', NULL, '594e8d8ae5b6314659efa335f05e48c79f048454b2df537133078d31ac13c167', '["tests.oversight.test_migration.refund_in.<locals>.refund", "bef8002df4a4b58f", "NoneType", "3228a59b8d473b40", "1034d9617cbd47c4a13b91820ded5e16"]', NULL, '9550699040b44ffa
refund
rejected
80.00
b
a
<reason.late: ''late''>
reviewer
too much.
', NULL);
INSERT INTO public.feedback_approvals VALUES ('c2ea041a5cb54e07', 'refund', 'high', '""', '[["order", {"total": "80.00", "note": null}], ["tags", {"$type": "frozenset", "value": ["b", "a"]}], ["reason", "late"]]', '[]', 'approved', 1798584518.5775456, 2113944518.5815365, 'edited', 'reviewer', 1798584518.5815365, 'null', '[["order", {"total": {"$type": "Decimal", "value": "8.50"}}]]', NULL, false, '[["job", "edited"]]', '[["order", {"shape": {"type": "record", "fields": {"total": {"type": "Decimal", "limits": {"gt": 0}}, "note": {"type": "union", "of": [{"type": "str"}, {"type": "NoneType"}]}}, "required": ["total"], "is_open": false}, "unset": {"": ["note"]}, "is_private": false}], ["tags", {"shape": {"type": "any"}}], ["reason", {"shape": {"type": "choice", "values": ["late"]}, "unset": {}, "is_private": false}]]', 1798584518.5815365, 1, NULL, '52011f421dcf769520746b5b93f43f62dd1a28cecce378b1e403682d6aa449c0', 'f270d4c5d96ffcbb6c5c719c922e1842e4cfa6963d243c20f0a17695967026b4', NULL, '52011f421dcf769520746b5b93f43f62dd1a28cecce378b1e403682d6aa449c0', '["tests.oversight.test_migration.refund_in.<locals>.refund", "bef8002df4a4b58f", "NoneType", "3228a59b8d473b40", "1034d9617cbd47c4a13b91820ded5e16"]', NULL, 'c2ea041a5cb54e07
refund
edited
80.00
b
a
<reason.late: ''late''>
reviewer
8.50
', 'late
');
INSERT INTO public.feedback_approvals VALUES ('42a58e0f8eb9404f', 'refund', 'high', '""', '[["order", {"total": "80.00", "note": null}], ["tags", {"$type": "frozenset", "value": ["b", "a"]}], ["reason", "late"]]', '[]', 'pending', 1798584518.5916567, 2113944518.5916567, NULL, NULL, NULL, NULL, NULL, NULL, false, '[["job", "pending"]]', '[["order", {"shape": {"type": "record", "fields": {"total": {"type": "Decimal", "limits": {"gt": 0}}, "note": {"type": "union", "of": [{"type": "str"}, {"type": "NoneType"}]}}, "required": ["total"], "is_open": false}, "unset": {"": ["note"]}, "is_private": false}], ["tags", {"shape": {"type": "any"}}], ["reason", {"shape": {"type": "choice", "values": ["late"]}, "unset": {}, "is_private": false}]]', NULL, 1, NULL, '354cca2c8c2ca2c704803374d35d5b3ea6142f0155134e6b7980b5354bd4be81', 'c03bce94e72c3102b76c6df8960fc59863d940e87ebcf566e366957a3c8e6d35', NULL, '354cca2c8c2ca2c704803374d35d5b3ea6142f0155134e6b7980b5354bd4be81', '["tests.oversight.test_migration.refund_in.<locals>.refund", "bef8002df4a4b58f", "NoneType", "3228a59b8d473b40", "1034d9617cbd47c4a13b91820ded5e16"]', NULL, '42a58e0f8eb9404f
refund
pending
80.00
b
a
<reason.late: ''late''>
', 'late
');
INSERT INTO public.feedback_events VALUES (1, 1798584518.5198996, 'requested', 'refund', 'e71a8f76d0064010', 'app@host:1323', NULL, '{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["b", "a"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high", "about": {"job": "done"}}');
INSERT INTO public.feedback_events VALUES (2, 1798584518.52724, 'approved', 'refund', 'e71a8f76d0064010', 'reviewer', NULL, '{}');
INSERT INTO public.feedback_events VALUES (3, 1798584518.5361958, 'started', 'refund', 'e71a8f76d0064010', 'app@host:1323', NULL, '{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["b", "a"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high"}');
INSERT INTO public.feedback_events VALUES (4, 1798584518.5391042, 'succeeded', 'refund', 'e71a8f76d0064010', 'app@host:1323', NULL, '{"result": {"Receipt": {"total": "80.00", "reason": "<Reason.LATE: ''late''>"}}}');
INSERT INTO public.feedback_events VALUES (5, 1798584518.546716, 'requested', 'refund', 'b696c0d27d194857', 'app@host:1323', NULL, '{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["b", "a"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high", "about": {"job": "failed"}}');
INSERT INTO public.feedback_events VALUES (6, 1798584518.5503201, 'approved', 'refund', 'b696c0d27d194857', 'reviewer', NULL, '{}');
INSERT INTO public.feedback_events VALUES (7, 1798584518.557073, 'started', 'refund', 'b696c0d27d194857', 'app@host:1323', NULL, '{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["b", "a"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high"}');
INSERT INTO public.feedback_events VALUES (8, 1798584518.5590467, 'failed', 'refund', 'b696c0d27d194857', 'app@host:1323', NULL, '{"error": "OSError", "message": "declined"}');
INSERT INTO public.feedback_events VALUES (9, 1798584518.5662754, 'requested', 'refund', '9550699040b44ffa', 'app@host:1323', NULL, '{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["b", "a"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high", "about": {"job": "rejected"}}');
INSERT INTO public.feedback_events VALUES (10, 1798584518.5707297, 'rejected', 'refund', '9550699040b44ffa', 'reviewer', NULL, '{"reason": "Too much."}');
INSERT INTO public.feedback_events VALUES (11, 1798584518.5790942, 'requested', 'refund', 'c2ea041a5cb54e07', 'app@host:1323', NULL, '{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["b", "a"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high", "about": {"job": "edited"}}');
INSERT INTO public.feedback_events VALUES (12, 1798584518.5829923, 'edited', 'refund', 'c2ea041a5cb54e07', 'reviewer', NULL, '{"arguments": {"order": {"total": "8.50"}}}');
INSERT INTO public.feedback_events VALUES (13, 1798584518.593816, 'requested', 'refund', '42a58e0f8eb9404f', 'app@host:1323', NULL, '{"arguments": {"order": {"Order": {"total": "80.00", "note": null}}, "tags": ["b", "a"], "reason": "<Reason.LATE: ''late''>"}, "risk": "high", "about": {"job": "pending"}}');
INSERT INTO public.feedback_schema VALUES (3);
SELECT pg_catalog.setval('public.feedback_events_number_seq', 13, true);
ALTER TABLE ONLY public.feedback_approvals
    ADD CONSTRAINT feedback_approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.feedback_events
    ADD CONSTRAINT feedback_events_pkey PRIMARY KEY (number);
CREATE INDEX feedback_approvals_by_action ON public.feedback_approvals USING btree (status, action, opened_at, id);
CREATE INDEX feedback_approvals_by_age ON public.feedback_approvals USING btree (status, opened_at, id);
CREATE INDEX feedback_approvals_by_both ON public.feedback_approvals USING btree (status, action, risk, opened_at, id);
CREATE INDEX feedback_approvals_by_callers ON public.feedback_approvals USING btree (status, callers);
CREATE INDEX feedback_approvals_by_expiry ON public.feedback_approvals USING btree (status, expires_at);
CREATE UNIQUE INDEX feedback_approvals_by_key ON public.feedback_approvals USING btree (key_digest);
CREATE INDEX feedback_approvals_by_outcome ON public.feedback_approvals USING btree (status, settled_at, id);
CREATE INDEX feedback_approvals_by_past_action ON public.feedback_approvals USING btree (action, settled_at, id);
CREATE INDEX feedback_approvals_by_person ON public.feedback_approvals USING btree (decided_by, settled_at, id);
CREATE INDEX feedback_approvals_by_risk ON public.feedback_approvals USING btree (status, risk, opened_at, id);
CREATE INDEX feedback_approvals_by_settling ON public.feedback_approvals USING btree (settled_at, id);
CREATE UNIQUE INDEX feedback_approvals_by_value ON public.feedback_approvals USING btree (value_digest);
CREATE INDEX feedback_events_by_action_id ON public.feedback_events USING btree (action_id, kind);
CREATE INDEX feedback_events_by_kind ON public.feedback_events USING btree (kind, number);
CREATE INDEX ix_feedback_approvals_is_in_metrics ON public.feedback_approvals USING btree (is_in_metrics);
CREATE TRIGGER feedback_events_append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON public.feedback_events FOR EACH STATEMENT EXECUTE FUNCTION public.feedback_refuse();

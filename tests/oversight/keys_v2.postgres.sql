-- Keys as release 14ea458 wrote them, by frozen_keys.py. Every release must open it; never regenerate it.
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
    ending text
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
INSERT INTO public.feedback_approvals VALUES ('e5dc2b1f75dc4597', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584513.5817475, 1798584513.5817475, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '005b4516ee034ee98231d06237a7f71f', 'd989ef1d3bc39b61adb2363f999ee1ccc7f9b8894c4b68c32c3cf2d2b198ba03', '2a8e80292629e984069bdf7e0ffd41f560c3dc6066db4b179bc53a151a283295', '[["result", "done 1"], ["form", {}]]');
INSERT INTO public.feedback_approvals VALUES ('831d2feade514772', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584513.609083, 1798584513.609083, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, 'ebb6b82844c34a6d8844ee97932c1f22', '0d8f488d13282ba69f0b932c3c35ce37f212b3cfbf0b6032a5ce3561797be784', '5e4837b9537a6d313cb8005806ab48af8aa40e36932183c1225d6af925dd854d', '[["result", "done 2"], ["form", {}]]');
INSERT INTO public.feedback_approvals VALUES ('3bcd6dcde0ee420c', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584513.6307833, 1798584513.6307833, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '0b2966a2bd49486b8ea360c1b527cd0a', '91a80bdf33656dc02b29080853b3ed1becb12d0fbef910b3d89580096f80c692', 'd746b352da0e40e089e446cf650feba64fc109475fdcc8da5accb9c3bb3494f7', '[["result", "done 3"], ["form", {}]]');
INSERT INTO public.feedback_approvals VALUES ('8cb75f7ed7b64422', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584513.645248, 1798584513.645248, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, 'b5de19846efe4dfba06c93d5b7615550', '2b50479af577ed9849e44fb6adebb555b03dc95f3bfb5297a7649037025f3284', 'db88eff9da94af47705f28d8767544a6c4c19e81b7f166a84aa2d853744911d6', '[["result", "done 4"], ["form", {}]]');
INSERT INTO public.feedback_approvals VALUES ('793523de95b9499f', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584513.6650746, 1798584513.6650746, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '79a4921218024635a93459f3a0c4e806', 'c4f3973d4fcf96a8c90c5685e2b96f81ef4e44ce79ec28a44fdfd67a9028ffa5', '4a3677fd8a361102988294103e8f06b35a7146ee979dbcbfa80c0913342ebf71', '[["result", "done 5"], ["form", {}]]');
INSERT INTO public.feedback_approvals VALUES ('5943727fbc6f40ec', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584513.6769958, 1798584513.6769958, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '263bd48b0bcf4dd7aa36df4433c28cbc', '054275589f9f8f5e5ab31a3044f9b2cc154c619eddf5423f2aa8d61cf547bf79', '93a11c4e2730311b9af60933c43392a33f5f3ab7df7cb5b3bb02e70438eee6e5', '[["result", "done 6"], ["form", {}]]');
INSERT INTO public.feedback_approvals VALUES ('cf0115c7f7fc4095', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584513.686217, 1798584513.686217, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '7d4187cd628a4d159ce5bf71f179896e', 'e3d6f9a8198323652ce68e85013157f05d5ed73db52afffa823a657ddff06334', '6c0bc88cc8b7a86bbaf9a2ddbbcb713c652a1c0bad78c056c7cc5dc9c88132af', '[["result", "done 7"], ["form", {}]]');
INSERT INTO public.feedback_approvals VALUES ('db0ce22ba41543f5', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584513.7028453, 1798584513.7028453, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '207b1cb915e14cf0a581167d54c1631e', '8d2cece38e0a371f5b371108dc009de6d02e62b6221e7e8943d506dc6276f90d', '87cd3fee3d0062c8ce254ed615a14f8abb73cdc9acfd159cb4de67c07b5d8ca3', '[["result", "done 8"], ["form", {}]]');
INSERT INTO public.feedback_approvals VALUES ('5ada1db794e1492e', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584513.723234, 1798584513.723234, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '272b642f9ec64b58bd1737e0b4aaa24e', 'efa0e973352d5247a4078bfcd022c14a84e90561adc7eeb78a862c9296229240', '47f19b70d3a7faad71926ad8a56669b3d800bf4149ccf3dd30beb2aac3a96fb5', '[["result", "done 9"], ["form", {}]]');
INSERT INTO public.feedback_approvals VALUES ('bf67fa2b7d5642d9', 'ship', 'low', NULL, NULL, '[]', 'succeeded', 1798584513.7350316, 1798584513.7350316, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, 'c436381c0ed041dca09c9be1eb6c6728', '8a755e12327275c719c0be7407d84064acd1f757365f43f8ce1c6f6a1c7954bc', '381b3ac037526d7e1335bbe17849186a4f3292e117d99cb6415dc159342b36f6', '[["result", "done 10"], ["form", {}]]');
INSERT INTO public.feedback_events VALUES (1, 1798584513.5934427, 'started', 'cancel', 'e5dc2b1f75dc4597', 'app@host:1067', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (2, 1798584513.6054814, 'succeeded', 'cancel', 'e5dc2b1f75dc4597', 'app@host:1067', NULL, '{"result": "done 1"}');
INSERT INTO public.feedback_events VALUES (3, 1798584513.6181438, 'started', 'cancel', '831d2feade514772', 'app@host:1067', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (4, 1798584513.622098, 'succeeded', 'cancel', '831d2feade514772', 'app@host:1067', NULL, '{"result": "done 2"}');
INSERT INTO public.feedback_events VALUES (5, 1798584513.633948, 'started', 'cancel', '3bcd6dcde0ee420c', 'app@host:1067', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (6, 1798584513.636093, 'succeeded', 'cancel', '3bcd6dcde0ee420c', 'app@host:1067', NULL, '{"result": "done 3"}');
INSERT INTO public.feedback_events VALUES (7, 1798584513.6502647, 'started', 'cancel', '8cb75f7ed7b64422', 'app@host:1067', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (8, 1798584513.6568973, 'succeeded', 'cancel', '8cb75f7ed7b64422', 'app@host:1067', NULL, '{"result": "done 4"}');
INSERT INTO public.feedback_events VALUES (9, 1798584513.666719, 'started', 'cancel', '793523de95b9499f', 'app@host:1067', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (10, 1798584513.674, 'succeeded', 'cancel', '793523de95b9499f', 'app@host:1067', NULL, '{"result": "done 5"}');
INSERT INTO public.feedback_events VALUES (11, 1798584513.678688, 'started', 'cancel', '5943727fbc6f40ec', 'app@host:1067', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (12, 1798584513.6804824, 'succeeded', 'cancel', '5943727fbc6f40ec', 'app@host:1067', NULL, '{"result": "done 6"}');
INSERT INTO public.feedback_events VALUES (13, 1798584513.6932871, 'started', 'cancel', 'cf0115c7f7fc4095', 'app@host:1067', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (14, 1798584513.6980424, 'succeeded', 'cancel', 'cf0115c7f7fc4095', 'app@host:1067', NULL, '{"result": "done 7"}');
INSERT INTO public.feedback_events VALUES (15, 1798584513.707372, 'started', 'cancel', 'db0ce22ba41543f5', 'app@host:1067', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (16, 1798584513.714122, 'succeeded', 'cancel', 'db0ce22ba41543f5', 'app@host:1067', NULL, '{"result": "done 8"}');
INSERT INTO public.feedback_events VALUES (17, 1798584513.7261102, 'started', 'cancel', '5ada1db794e1492e', 'app@host:1067', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (18, 1798584513.730911, 'succeeded', 'cancel', '5ada1db794e1492e', 'app@host:1067', NULL, '{"result": "done 9"}');
INSERT INTO public.feedback_events VALUES (19, 1798584513.7380297, 'started', 'ship', 'bf67fa2b7d5642d9', 'app@host:1067', NULL, '{"arguments": {"job": 9.0, "parcel": {"Parcel": {"sizes": [8, 1], "weight": "1.50"}}}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (20, 1798584513.7460854, 'succeeded', 'ship', 'bf67fa2b7d5642d9', 'app@host:1067', NULL, '{"result": "done 10"}');
INSERT INTO public.feedback_schema VALUES (2);
SELECT pg_catalog.setval('public.feedback_events_number_seq', 20, true);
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
CREATE INDEX feedback_approvals_by_risk ON public.feedback_approvals USING btree (status, risk, opened_at, id);
CREATE INDEX feedback_approvals_by_settling ON public.feedback_approvals USING btree (settled_at, id);
CREATE INDEX feedback_events_by_action_id ON public.feedback_events USING btree (action_id, kind);
CREATE INDEX feedback_events_by_kind ON public.feedback_events USING btree (kind, number);
CREATE INDEX ix_feedback_approvals_is_in_metrics ON public.feedback_approvals USING btree (is_in_metrics);
CREATE TRIGGER feedback_events_append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON public.feedback_events FOR EACH STATEMENT EXECUTE FUNCTION public.feedback_refuse();

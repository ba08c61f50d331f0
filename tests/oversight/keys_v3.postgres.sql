-- Keys as schema version 3 wrote them, by frozen_keys.py. Every release must open it; never regenerate it.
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
INSERT INTO public.feedback_approvals VALUES ('0b1b9f95d1d54322', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584516.2629879, 1798584516.2629879, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, 'b6f7fc2e30f945fbb77e68cd0e097daa', 'd989ef1d3bc39b61adb2363f999ee1ccc7f9b8894c4b68c32c3cf2d2b198ba03', '2a8e80292629e984069bdf7e0ffd41f560c3dc6066db4b179bc53a151a283295', '[["result", "done 1"], ["form", {}]]', 'd989ef1d3bc39b61adb2363f999ee1ccc7f9b8894c4b68c32c3cf2d2b198ba03', '["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "c9ba29f759e74b3e9eb7fc306f90229a"]', NULL, NULL, NULL);
INSERT INTO public.feedback_approvals VALUES ('42d254fd752a4e2f', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584516.2754717, 1798584516.2754717, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '2c5d1f38d24941638e902514935cbb97', '0d8f488d13282ba69f0b932c3c35ce37f212b3cfbf0b6032a5ce3561797be784', '5e4837b9537a6d313cb8005806ab48af8aa40e36932183c1225d6af925dd854d', '[["result", "done 2"], ["form", {}]]', '0d8f488d13282ba69f0b932c3c35ce37f212b3cfbf0b6032a5ce3561797be784', '["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "c9ba29f759e74b3e9eb7fc306f90229a"]', NULL, NULL, NULL);
INSERT INTO public.feedback_approvals VALUES ('bc49abee01254303', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584516.2848065, 1798584516.2848065, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '68364239ef7f48fca7c1c7bceece37e7', '91a80bdf33656dc02b29080853b3ed1becb12d0fbef910b3d89580096f80c692', '2b2730d3405dbeff934c6f4427cbfafbb8138353015871cb1512208fdae25a31', '[["result", "done 3"], ["form", {}]]', '572a64f7e79dfc676a1c149a1a178b32bbe5c290e5db8c9fc161e0925515976d', '["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "c9ba29f759e74b3e9eb7fc306f90229a"]', NULL, NULL, NULL);
INSERT INTO public.feedback_approvals VALUES ('00d369f889c04093', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584516.2917855, 1798584516.2917855, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '1b46703200844286b3f9f32863dcb9b8', '2b50479af577ed9849e44fb6adebb555b03dc95f3bfb5297a7649037025f3284', '0c8cb5fbca86f2a59c7e3b186a1ad2c8dd1783bbc828d24633af054f6fc2828e', '[["result", "done 4"], ["form", {}]]', '19c7d3f6f9c2c834109f8640f9e964ae7580406fe54379b3418f2dedfa9203bd', '["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "c9ba29f759e74b3e9eb7fc306f90229a"]', NULL, NULL, NULL);
INSERT INTO public.feedback_approvals VALUES ('c5c3da22ade54447', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584516.29821, 1798584516.29821, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '6386d00edb6d4708a6c33911f3734697', 'c4f3973d4fcf96a8c90c5685e2b96f81ef4e44ce79ec28a44fdfd67a9028ffa5', 'e4516d148a54a569a90cc516b1e8957d24da928db4d442c19ad704818de76d4e', '[["result", "done 5"], ["form", {}]]', '12ec475f1c4035de43d61b9e1e54962740c9cc32ed04d14b3ba47717f801fcbe', '["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "c9ba29f759e74b3e9eb7fc306f90229a"]', NULL, NULL, NULL);
INSERT INTO public.feedback_approvals VALUES ('e7525b24fb50476e', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584516.3050187, 1798584516.3050187, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, 'b0269d4764cc4c7faba37d94c11816cb', '054275589f9f8f5e5ab31a3044f9b2cc154c619eddf5423f2aa8d61cf547bf79', 'd58ac8466ffd05388a1da9774a72914003701fdd0d41c0c1d2ed08e2018831d3', '[["result", "done 6"], ["form", {}]]', '75ad0ee948b73c5a9a3c68f85e4854ee670830b2eeb80f2baefc13641ab7e518', '["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "c9ba29f759e74b3e9eb7fc306f90229a"]', NULL, NULL, NULL);
INSERT INTO public.feedback_approvals VALUES ('d71e295cd69d4e39', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584516.311409, 1798584516.311409, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '723dcf26586941b2b8f8852d7ac7ecdf', 'e3d6f9a8198323652ce68e85013157f05d5ed73db52afffa823a657ddff06334', '6c0bc88cc8b7a86bbaf9a2ddbbcb713c652a1c0bad78c056c7cc5dc9c88132af', '[["result", "done 7"], ["form", {}]]', 'e3d6f9a8198323652ce68e85013157f05d5ed73db52afffa823a657ddff06334', '["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "c9ba29f759e74b3e9eb7fc306f90229a"]', NULL, NULL, NULL);
INSERT INTO public.feedback_approvals VALUES ('59ccd26c36734a75', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584516.3179653, 1798584516.3179653, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '85ccf725a42b429e829b201c00213d85', '8d2cece38e0a371f5b371108dc009de6d02e62b6221e7e8943d506dc6276f90d', 'd476d8959fd7a7efdcb21e48bedc740285ad2e0dd8b9320bc025cf3dcef7d162', '[["result", "done 8"], ["form", {}]]', 'b14c6d334e405bc90a2e3f66ab86f7e99374b88e8821fb65b844325928bbdb23', '["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "c9ba29f759e74b3e9eb7fc306f90229a"]', NULL, NULL, NULL);
INSERT INTO public.feedback_approvals VALUES ('28489f77ff0b4d3f', 'cancel', 'low', NULL, NULL, '[]', 'succeeded', 1798584516.3240864, 1798584516.3240864, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '9d4677bbe44e406bbefed34e577cb347', 'efa0e973352d5247a4078bfcd022c14a84e90561adc7eeb78a862c9296229240', 'f3787bf79419853f5a2cf970bb75bdd331b69d86ad1da0bf2d3d5a4da657ba10', '[["result", "done 9"], ["form", {}]]', 'a54809a87038d87199022fb994a2ca7a1593d2335f9ee45796215f4c7c53f584', '["tests.oversight.frozen_keys.actions_in.<locals>.cancel", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "c9ba29f759e74b3e9eb7fc306f90229a"]', NULL, NULL, NULL);
INSERT INTO public.feedback_approvals VALUES ('a854b86078574192', 'ship', 'low', NULL, NULL, '[]', 'succeeded', 1798584516.3310566, 1798584516.3310566, NULL, NULL, NULL, NULL, NULL, NULL, true, '[]', NULL, NULL, 0, '4ba1b7d64e2c4bd2b20c6d82e27a04d3', '8a755e12327275c719c0be7407d84064acd1f757365f43f8ce1c6f6a1c7954bc', '5215160302ebb6f613bbffe1a8d34a2b183d0f3a98c979f11609fda84fb327d7', '[["result", "done 10"], ["form", {}]]', '91f7379b1824bb5aaa99624793aeddf067fdd6801f09fe74974bd14c3bfa9edc', '["tests.oversight.frozen_keys.actions_in.<locals>.ship", "689b7fc7e4d60bed", "NoneType", "3228a59b8d473b40", "471ab177a8a64d6bb6dfcd5b5a8e3a8d"]', NULL, NULL, NULL);
INSERT INTO public.feedback_events VALUES (1, 1798584516.2667, 'started', 'cancel', '0b1b9f95d1d54322', 'app@host:1247', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (2, 1798584516.2717264, 'succeeded', 'cancel', '0b1b9f95d1d54322', 'app@host:1247', NULL, '{"result": "done 1"}');
INSERT INTO public.feedback_events VALUES (3, 1798584516.2790654, 'started', 'cancel', '42d254fd752a4e2f', 'app@host:1247', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (4, 1798584516.2815812, 'succeeded', 'cancel', '42d254fd752a4e2f', 'app@host:1247', NULL, '{"result": "done 2"}');
INSERT INTO public.feedback_events VALUES (5, 1798584516.2862659, 'started', 'cancel', 'bc49abee01254303', 'app@host:1247', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (6, 1798584516.2886484, 'succeeded', 'cancel', 'bc49abee01254303', 'app@host:1247', NULL, '{"result": "done 3"}');
INSERT INTO public.feedback_events VALUES (7, 1798584516.2930956, 'started', 'cancel', '00d369f889c04093', 'app@host:1247', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (8, 1798584516.295271, 'succeeded', 'cancel', '00d369f889c04093', 'app@host:1247', NULL, '{"result": "done 4"}');
INSERT INTO public.feedback_events VALUES (9, 1798584516.2995634, 'started', 'cancel', 'c5c3da22ade54447', 'app@host:1247', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (10, 1798584516.3018973, 'succeeded', 'cancel', 'c5c3da22ade54447', 'app@host:1247', NULL, '{"result": "done 5"}');
INSERT INTO public.feedback_events VALUES (11, 1798584516.3064802, 'started', 'cancel', 'e7525b24fb50476e', 'app@host:1247', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (12, 1798584516.3086095, 'succeeded', 'cancel', 'e7525b24fb50476e', 'app@host:1247', NULL, '{"result": "done 6"}');
INSERT INTO public.feedback_events VALUES (13, 1798584516.3126738, 'started', 'cancel', 'd71e295cd69d4e39', 'app@host:1247', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (14, 1798584516.3147192, 'succeeded', 'cancel', 'd71e295cd69d4e39', 'app@host:1247', NULL, '{"result": "done 7"}');
INSERT INTO public.feedback_events VALUES (15, 1798584516.319285, 'started', 'cancel', '59ccd26c36734a75', 'app@host:1247', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (16, 1798584516.3213878, 'succeeded', 'cancel', '59ccd26c36734a75', 'app@host:1247', NULL, '{"result": "done 8"}');
INSERT INTO public.feedback_events VALUES (17, 1798584516.3253973, 'started', 'cancel', '28489f77ff0b4d3f', 'app@host:1247', NULL, '{"arguments": {}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (18, 1798584516.3273854, 'succeeded', 'cancel', '28489f77ff0b4d3f', 'app@host:1247', NULL, '{"result": "done 9"}');
INSERT INTO public.feedback_events VALUES (19, 1798584516.332341, 'started', 'ship', 'a854b86078574192', 'app@host:1247', NULL, '{"arguments": {"job": 9.0, "parcel": {"Parcel": {"sizes": [8, 1], "weight": "1.50"}}}, "risk": "low"}');
INSERT INTO public.feedback_events VALUES (20, 1798584516.3348014, 'succeeded', 'ship', 'a854b86078574192', 'app@host:1247', NULL, '{"result": "done 10"}');
INSERT INTO public.feedback_schema VALUES (3);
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
CREATE INDEX feedback_approvals_by_past_action ON public.feedback_approvals USING btree (action, settled_at, id);
CREATE INDEX feedback_approvals_by_person ON public.feedback_approvals USING btree (decided_by, settled_at, id);
CREATE INDEX feedback_approvals_by_risk ON public.feedback_approvals USING btree (status, risk, opened_at, id);
CREATE INDEX feedback_approvals_by_settling ON public.feedback_approvals USING btree (settled_at, id);
CREATE UNIQUE INDEX feedback_approvals_by_value ON public.feedback_approvals USING btree (value_digest);
CREATE INDEX feedback_events_by_action_id ON public.feedback_events USING btree (action_id, kind);
CREATE INDEX feedback_events_by_kind ON public.feedback_events USING btree (kind, number);
CREATE INDEX ix_feedback_approvals_is_in_metrics ON public.feedback_approvals USING btree (is_in_metrics);
CREATE TRIGGER feedback_events_append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON public.feedback_events FOR EACH STATEMENT EXECUTE FUNCTION public.feedback_refuse();

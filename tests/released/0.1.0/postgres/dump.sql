--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: _sqlx_migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);


--
-- Name: access; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.access (
    kind text NOT NULL,
    name text NOT NULL,
    revision bigint NOT NULL,
    record text NOT NULL
);


--
-- Name: access_revision; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.access_revision (
    revision bigint NOT NULL
);


--
-- Name: applied; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.applied (
    system text NOT NULL,
    submission bytea NOT NULL
);


--
-- Name: audit; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.audit (
    recorded_at bigint NOT NULL,
    entry text NOT NULL
);


--
-- Name: deliveries; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.deliveries (
    owner text NOT NULL,
    run bigint NOT NULL,
    "position" bigint NOT NULL,
    delivery text NOT NULL
);


--
-- Name: drains; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.drains (
    node text NOT NULL
);


--
-- Name: file_chunks; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.file_chunks (
    hash text NOT NULL,
    "position" bigint NOT NULL,
    content bytea NOT NULL
);


--
-- Name: files; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.files (
    hash text NOT NULL,
    used_at bigint NOT NULL
);


--
-- Name: leader; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.leader (
    term bigint NOT NULL,
    address text NOT NULL
);


--
-- Name: learned; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.learned (
    system text NOT NULL,
    test text NOT NULL,
    learned text NOT NULL
);


--
-- Name: marks; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.marks (
    system text NOT NULL,
    component text NOT NULL,
    hop_end text NOT NULL,
    mark text NOT NULL
);


--
-- Name: node_samples; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.node_samples (
    span text NOT NULL,
    at bigint NOT NULL,
    samples text NOT NULL
);


--
-- Name: passes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.passes (
    hash text NOT NULL,
    holder text NOT NULL,
    expires_at bigint NOT NULL
);


--
-- Name: retests; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.retests (
    owner text NOT NULL,
    system text NOT NULL,
    terms text NOT NULL
);


--
-- Name: run_plans; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.run_plans (
    run bigint NOT NULL,
    submission text NOT NULL,
    selection text NOT NULL,
    plan text NOT NULL,
    nodes text NOT NULL
);


--
-- Name: run_summaries; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.run_summaries (
    run bigint NOT NULL,
    system text NOT NULL,
    verdict text,
    summary text NOT NULL
);


--
-- Name: run_terms; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.run_terms (
    term text NOT NULL,
    run bigint NOT NULL
);


--
-- Name: run_tests; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.run_tests (
    run bigint NOT NULL,
    "position" bigint NOT NULL,
    token text,
    event text NOT NULL
);


--
-- Name: runs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.runs (
    id bigint NOT NULL,
    system text NOT NULL,
    owner text,
    stop_requested bigint DEFAULT 0 NOT NULL,
    verdict text,
    run text NOT NULL,
    request_key text
);


--
-- Name: runs_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.runs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: runs_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.runs_id_seq OWNED BY public.runs.id;


--
-- Name: scoreboards; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.scoreboards (
    system text NOT NULL,
    scoreboard text NOT NULL
);


--
-- Name: sights; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.sights (
    watch text NOT NULL,
    place text NOT NULL,
    parts text NOT NULL
);


--
-- Name: standings; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.standings (
    system text NOT NULL,
    standing text NOT NULL
);


--
-- Name: submissions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.submissions (
    hash text NOT NULL,
    submission bytea NOT NULL
);


--
-- Name: systems; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.systems (
    name text NOT NULL,
    submission text NOT NULL
);


--
-- Name: triggers; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.triggers (
    owner text NOT NULL,
    id bigint NOT NULL,
    system text NOT NULL,
    source text NOT NULL,
    idempotency_key text,
    request text NOT NULL,
    fate text,
    run bigint,
    note text
);


--
-- Name: runs id; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.runs ALTER COLUMN id SET DEFAULT nextval('public.runs_id_seq'::regclass);


--
-- Data for Name: _sqlx_migrations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public._sqlx_migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	history	2027-01-02 18:16:42.763597+00	t	\\x9c47ed8496d679c2bb39732cbc3c5a06f61bbd15d5fec16ca8196470abc5b631ece0271c7c48efdb56eea4e8376868b0	48500606
2	triggers	2027-01-02 18:16:42.813332+00	t	\\xd6651391809d8ef481545ac9c2c458552610ad6ec3dcd4e28636f872495ac2b1a7f14c33e79b183acad7158454ddeae2	37020829
3	console	2027-01-02 18:16:42.853272+00	t	\\x3531b7bee0b9a264a4a0ebb87773b770685eea612e01df7ef671ae5d086a080ef8968b8d3e9a30122d5fe8f152ef288e	67257856
4	access	2027-01-02 18:16:42.923222+00	t	\\x4e0aa98f9dcdf4215ce086b2a14af2064285f36dde8be39ff80be3413a71f060ad147872b14e6cadb038895ac83985f8	13861398
5	failover	2027-01-02 18:16:42.938734+00	t	\\xad7b480be75c2cda7f376f170de2c643b5aaa1c4fcaf9d7a84510157c73bef6f7dc4c0241a6aa55781ba2606651b2bba	22507834
\.


--
-- Data for Name: access; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.access (kind, name, revision, record) FROM stdin;
token	home-7190f4-admin	2	{"status":{"name":"home-7190f4-admin","role":"admin","lifetime":null,"node":null,"replaces":false,"created_by":"coordinator","created_at":1798913802982,"expires_at":null},"hash":"f057f125b9f8588b72ecd5ed00aa3f65b7b9d6307c6f559e4b21ebe579676162"}
token	home-7190f4-trigger	3	{"status":{"name":"home-7190f4-trigger","role":"trigger","lifetime":null,"node":null,"replaces":false,"created_by":"coordinator","created_at":1798913802994,"expires_at":null},"hash":"fa7a124d6eac8ab787ad566f6fdb8ac114fedbf651032bb6e6a3536716401ab2"}
authority		4	{"certificate":"-----BEGIN CERTIFICATE-----\\nMIIBfzCCASWgAwIBAgIUDuJLtZci/590xD9xqikikRqXW34wCgYIKoZIzj0EAwIw\\nGzEZMBcGA1UEAwwQaW5zaXR1IGF1dGhvcml0eTAgFw0yNzAxMDExODE2NDJaGA8y\\nMDU2MTIyNTE4MTY0MlowGzEZMBcGA1UEAwwQaW5zaXR1IGF1dGhvcml0eTBZMBMG\\nByqGSM49AgEGCCqGSM49AwEHA0IABJK0piztMGHksP6tO02rZHdI/iRAN0dqWgIb\\n3Ue7Yc8cYg76K2xO/zTXU/T7QI2QoYu+XNfKt/aXgTbUcEMbGtWjRTBDMA4GA1Ud\\nDwEB/wQEAwICBDAdBgNVHQ4EFgQU651DtNZGIxtXuzooTdZvUMxN6f8wEgYDVR0T\\nAQH/BAgwBgEB/wIBADAKBggqhkjOPQQDAgNIADBFAiEA/SsJdxQpTk0TNDVc01ty\\nFhY4iTkDZpSpuaZfKR0eokECIExv1PkJiee0FxSPIpjbo8R/+yTcDUcr46ZQ12V+\\nFF5i\\n-----END CERTIFICATE-----\\n","key":"-----BEGIN PRIVATE KEY-----\\nMIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg+PiiAKdWyC8CkGkU\\nTureKSIPnGhPnj1esAT1E6mxYDqhRANCAASStKYs7TBh5LD+rTtNq2R3SP4kQDdH\\naloCG91Hu2HPHGIO+itsTv8011P0+0CNkKGLvlzXyrf2l4E21HBDGxrV\\n-----END PRIVATE KEY-----\\n"}
token	pipeline	5	{"status":{"name":"pipeline","role":"viewer","lifetime":null,"node":null,"replaces":false,"created_by":"home-7190f4-admin (operator)","created_at":1798913806999,"expires_at":null},"hash":"805f563b7cd735be7414033bda08b898a79e270a779e1d105bf4c7ceb6deb627"}
\.


--
-- Data for Name: access_revision; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.access_revision (revision) FROM stdin;
5
\.


--
-- Data for Name: applied; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.applied (system, submission) FROM stdin;
shop	\\x0a8e057b226e616d65223a2273686f70222c22726576696577223a226e65766572222c226e6f646573223a7b7d2c226c696e6b73223a6e756c6c2c22636f6d706f6e656e7473223a7b22776562223a7b226e6f6465223a6e756c6c2c2261646472657373223a6e756c6c2c22696e7374616e636573223a5b5d2c22616c736f5f6174223a5b5d2c2263616e617279223a6e756c6c2c2276657273696f6e223a6e756c6c2c227761746368223a7b7d2c227265616479223a6e756c6c2c2263616c6c73223a5b5d2c227265616473223a5b5d2c2273746f726573223a5b5d2c22746573745f6177617265223a66616c73652c22666f7277617264735f746167223a66616c73652c2274696d655f637269746963616c223a66616c73652c226475706c6963617465223a6e756c6c2c22626c6f636b223a6e756c6c2c226275696c745f696e5f74657374223a6e756c6c2c2269736f6c6174696f6e223a6e756c6c2c22666f6c646572223a222f746d702f73686f70227d7d2c227465737473223a7b22677265657473223a7b22636f76657273223a5b22776562225d2c226e65656473223a7b7d2c2274696d656f7574223a22333073222c22726561645f6f6e6c79223a747275652c226e657665725f72656163686573223a5b5d2c227374657073223a5b7b2265786563223a7b22636f6d6d616e64223a5b2267726570222c226f6b222c226772656574696e67225d2c2266696c6573223a5b226772656574696e67225d7d7d5d2c22666f6c646572223a222f746d702f73686f70227d7d2c227363686564756c65223a6e756c6c2c226d657267655f77696e646f77223a6e756c6c2c2272656164795f77697468696e223a6e756c6c2c226e6f74696679223a5b5d2c226f6e5f6661696c223a6e756c6c7d12a3017b226368616e676564223a5b5d2c227465737473223a5b5d2c22737472696374223a66616c73652c22636f766572616765223a7b7d2c2265766572797468696e67223a66616c73652c2272656d6f766564223a5b5d2c226368616e6765645f7465737473223a5b5d2c226e65775f696e7374616e636573223a7b7d2c226c656176655f6f7574223a5b5d2c2270696e73223a7b7d2c22616772656564223a6e756c6c7d1a580a06677265657473124e0a4c0a086772656574696e67124062353736626633323765313130613337333632396637663063306165346161393266313330323537363064306135353638323731626639663533313734363837
\.


--
-- Data for Name: audit; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.audit (recorded_at, entry) FROM stdin;
1798913803460203	{"at":1798913803435,"by":{"name":"home-7190f4-admin","role":"admin","user":"operator"},"from":"127.0.0.1","action":"apply","subject":"shop","outcome":"done"}
1798913805663837	{"at":1798913805634,"by":{"name":"home-7190f4-admin","role":"admin","user":"operator"},"from":"127.0.0.1","action":"run","subject":"run 2","outcome":"done"}
1798913805854234	{"at":1798913805825,"by":{"name":"home-7190f4-admin","role":"admin","user":"operator"},"from":"127.0.0.1","action":"run","subject":"run 3","outcome":"done"}
1798913807010799	{"at":1798913806993,"by":{"name":"home-7190f4-admin","role":"admin","user":"operator"},"from":"127.0.0.1","action":"create-token","subject":"pipeline as viewer","outcome":"done"}
1798913807593352	{"at":1798913807577,"by":{"name":"home-7190f4-admin","role":"admin","user":"operator"},"from":"127.0.0.1","action":"run","subject":"run 4","outcome":"done"}
\.


--
-- Data for Name: deliveries; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.deliveries (owner, run, "position", delivery) FROM stdin;
\.


--
-- Data for Name: drains; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.drains (node) FROM stdin;
\.


--
-- Data for Name: file_chunks; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.file_chunks (hash, "position", content) FROM stdin;
b576bf327e110a373629f7f0c0ae4aa92f13025760d0a5568271bf9f53174687	0	\\x6f6b0a
\.


--
-- Data for Name: files; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.files (hash, used_at) FROM stdin;
b576bf327e110a373629f7f0c0ae4aa92f13025760d0a5568271bf9f53174687	1798913803429
\.


--
-- Data for Name: leader; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.leader (term, address) FROM stdin;
1	127.0.0.1:17470
\.


--
-- Data for Name: learned; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.learned (system, test, learned) FROM stdin;
shop	greets	{"duration_ms":61,"peaks":[[{"role":"tester"},{"cpu":0,"memory":0}]],"measures":{},"versions":[]}
\.


--
-- Data for Name: marks; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.marks (system, component, hop_end, mark) FROM stdin;
blocked	db		{"component":"db","kind":"dirty","reason":"the restore command exited with code 1"}
\.


--
-- Data for Name: node_samples; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.node_samples (span, at, samples) FROM stdin;
5m	1798913805124	[["one",1798913805124,[[10000,0,0],[654,0,200],[8291,0,0],null]]]
5m	1798913807129	[["one",1798913807129,[[9750,250,0],[686,13,200],[8292,0,0],null]]]
\.


--
-- Data for Name: passes; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.passes (hash, holder, expires_at) FROM stdin;
\.


--
-- Data for Name: retests; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.retests (owner, system, terms) FROM stdin;
\.


--
-- Data for Name: run_plans; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.run_plans (run, submission, selection, plan, nodes) FROM stdin;
1	fa5b013fd6fb0ca9358368d33867dbf01886e807e7369d780a4cd93e75de405a	{"changed":[],"tests":[],"strict":false,"coverage":{},"everything":true,"removed":[],"changed_tests":[],"new_instances":{},"leave_out":[],"pins":{},"agreed":null}	{"system":"shop","changed":[],"affected":["web"],"affected_through":{},"untested":[],"must_be_tested":[],"coverage":null,"tests":[{"name":"greets","instance":null,"node":"one","wave":1,"isolation":{"web":"read-only"},"why":"everything is tested","parts":[{"role":"tester","node":"one","needs":{"cpu":50,"memory":33554432},"learned":[]}],"gates":[],"locks":[],"expected_ms":null}],"skipped":[],"left_out":[],"gap":0.0}	[{"name":"one","online":true,"state":"online","drained":false,"total":{"cpu":2000,"disk":270553174016,"memory":25273536512},"measured":{"cpu":0,"disk":46222110720,"memory":23576834048},"keep_free":{"memory":505470730},"offered":{"cpu":100,"disk":46222110720,"memory":23071363318},"reserved":{"cpu":0,"memory":0},"free":{"cpu":100,"disk":46222110720,"memory":23071363318},"abilities":["ttcn3","docker"],"gates":[{"id":"1eaf44a346227830-0","component":"cache","port":37831,"dirty":null},{"id":"4d2ca512c925408a-0","component":"db","port":37241,"dirty":null}],"host":"322b62caafca755d"}]
2	d6526cf3f6a8ca11a3aef12469364990088682d38387111d6581b31d16596a2d	{"changed":[],"tests":["db"],"strict":false,"coverage":{},"everything":false,"removed":[],"changed_tests":[],"new_instances":{},"leave_out":[],"pins":{},"agreed":null}	{"system":"blocked","changed":[],"affected":["db"],"affected_through":{},"untested":[],"must_be_tested":[],"coverage":null,"tests":[{"name":"db","instance":null,"node":"one","wave":1,"isolation":{"db":"block"},"why":"asked for by name","parts":[{"role":"tester","node":"one","needs":{"cpu":20,"memory":4194304},"learned":[]}],"gates":[{"component":"db","address":"http://127.0.0.1:37241","node":"one","role":"admit"}],"locks":[{"component":"db","mode":"hold"}],"expected_ms":null}],"skipped":[],"left_out":[],"gap":0.0}	[{"name":"one","online":true,"state":"online","drained":false,"total":{"cpu":2000,"disk":270553174016,"memory":25273536512},"measured":{"cpu":0,"disk":46222110720,"memory":23576834048},"keep_free":{"memory":505470730},"offered":{"cpu":100,"disk":46222110720,"memory":23071363318},"reserved":{"cpu":0,"memory":0},"free":{"cpu":100,"disk":46222110720,"memory":23071363318},"abilities":["ttcn3","docker"],"gates":[{"id":"1eaf44a346227830-0","component":"cache","port":37831,"dirty":null},{"id":"4d2ca512c925408a-0","component":"db","port":37241,"dirty":null}],"host":"322b62caafca755d"}]
3	d6526cf3f6a8ca11a3aef12469364990088682d38387111d6581b31d16596a2d	{"changed":[],"tests":["cache"],"strict":false,"coverage":{},"everything":false,"removed":[],"changed_tests":[],"new_instances":{},"leave_out":[],"pins":{},"agreed":null}	{"system":"blocked","changed":[],"affected":["cache"],"affected_through":{},"untested":[],"must_be_tested":[],"coverage":null,"tests":[{"name":"cache","instance":null,"node":"one","wave":1,"isolation":{"cache":"block"},"why":"asked for by name","parts":[{"role":"tester","node":"one","needs":{"cpu":20,"memory":4194304},"learned":[]}],"gates":[{"component":"cache","address":"http://127.0.0.1:37831","node":"one","role":"admit"}],"locks":[{"component":"cache","mode":"hold"}],"expected_ms":null}],"skipped":[],"left_out":[],"gap":0.0}	[{"name":"one","online":true,"state":"online","drained":false,"total":{"cpu":2000,"disk":270553174016,"memory":25273536512},"measured":{"cpu":0,"disk":46222110720,"memory":23576834048},"keep_free":{"memory":505470730},"offered":{"cpu":100,"disk":46222110720,"memory":23071363318},"reserved":{"cpu":0,"memory":0},"free":{"cpu":100,"disk":46222110720,"memory":23071363318},"abilities":["ttcn3","docker"],"gates":[{"id":"1eaf44a346227830-0","component":"cache","port":37831,"dirty":null},{"id":"4d2ca512c925408a-0","component":"db","port":37241,"dirty":"the restore command exited with code 1"}],"host":"322b62caafca755d"}]
4	3c8b60b9c0ba053dcad78337a6eefa72ed2a8bc27ddf6469578b5bb5ebcd9fb0	{"changed":[],"tests":[],"strict":false,"coverage":{},"everything":false,"removed":[],"changed_tests":[],"new_instances":{},"leave_out":[],"pins":{},"agreed":null}	{"system":"slow","changed":[],"affected":["web"],"affected_through":{},"untested":[],"must_be_tested":[],"coverage":null,"tests":[{"name":"first","instance":null,"node":"one","wave":1,"isolation":{"web":"tag"},"why":"everything is tested","parts":[{"role":"tester","node":"one","needs":{"cpu":50,"memory":33554432},"learned":[]}],"gates":[],"locks":[{"component":"web","mode":"write"}],"expected_ms":null},{"name":"second","instance":null,"node":"one","wave":2,"isolation":{"web":"tag"},"why":"everything is tested","parts":[{"role":"tester","node":"one","needs":{"cpu":50,"memory":33554432},"learned":[]}],"gates":[],"locks":[{"component":"web","mode":"write"}],"expected_ms":null}],"skipped":[],"left_out":[],"gap":0.0}	[{"name":"one","online":true,"state":"online","drained":false,"total":{"cpu":2000,"disk":270553174016,"memory":25273536512},"measured":{"cpu":159,"disk":46210093056,"memory":23740010496},"keep_free":{"memory":505470730},"offered":{"cpu":159,"disk":46210093056,"memory":23234539766},"reserved":{"cpu":0,"memory":0},"free":{"cpu":159,"disk":46210093056,"memory":23234539766},"abilities":["ttcn3","docker"],"gates":[{"id":"1eaf44a346227830-0","component":"cache","port":37831,"dirty":null},{"id":"4d2ca512c925408a-0","component":"db","port":37241,"dirty":"the restore command exited with code 1"}],"host":"322b62caafca755d"}]
\.


--
-- Data for Name: run_summaries; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.run_summaries (run, system, verdict, summary) FROM stdin;
1	shop	pass	{"id":"1","system":"shop","verdict":"pass","awaits_review":false,"started_at":1798913805453,"duration_ms":91.695,"origin":"apply (operator)","changed":"","tally":"1 pass","suspects":""}
2	blocked	error	{"id":"2","system":"blocked","verdict":"error","awaits_review":false,"started_at":1798913805634,"duration_ms":148.159,"origin":"by hand","changed":"","tally":"1 error","suspects":""}
3	blocked	inconc	{"id":"3","system":"blocked","verdict":"inconc","awaits_review":false,"started_at":1798913805825,"duration_ms":1125.024,"origin":"by hand","changed":"","tally":"1 inconc","suspects":""}
\.


--
-- Data for Name: run_terms; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.run_terms (term, run) FROM stdin;
node:one	1
name:db	2
node:one	2
name:cache	3
node:one	3
\.


--
-- Data for Name: run_tests; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.run_tests (run, "position", token, event) FROM stdin;
4	0	30d8f163cd9def974cb32f23b8965d5f	{"test_started":{"test":0,"started_ms":20.387999999999998}}
\.


--
-- Data for Name: runs; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.runs (id, system, owner, stop_requested, verdict, run, request_key) FROM stdin;
1	shop	\N	0	pass	{"id":"1","system":"shop","definition":"5dd1d0b7b6e1707d","verdict":"pass","reason":null,"started_at":1798913805453,"duration_ms":91.695,"trigger":{"sources":["apply"],"by":["operator"],"changes":[{"name":"everything","what":"no applied file has passed yet"}],"merged":1,"last":1,"notifications":[],"versions":{}},"changed":[],"affected":["web"],"untested":[],"coverage":null,"review":null,"suspects":[],"tests":[{"name":"greets","instance":null,"covers":["web"],"verdict":"pass","reason":null,"checks":1,"flaky":false,"wrote":false,"node":"one","isolation":{"web":"read-only"},"started_ms":20.65,"duration_ms":60.437,"witnessed":[],"held_ms":{}}]}	\N
2	blocked	\N	0	error	{"id":"2","system":"blocked","definition":"734aa20994ac829c","verdict":"error","reason":null,"started_at":1798913805634,"duration_ms":148.159,"trigger":null,"changed":[],"affected":["db"],"untested":[],"coverage":null,"review":null,"suspects":[],"tests":[{"name":"db","instance":null,"covers":["db"],"verdict":"error","reason":"db is dirty (the restore command exited with code 1): remove any test data from it, then run `insitu clear db`","checks":1,"flaky":false,"wrote":true,"node":"one","isolation":{"db":"block"},"started_ms":23.241,"duration_ms":111.873,"witnessed":["db"],"held_ms":{"db":42.728}}]}	c138680b37e8f109bb043d087890fbb949c668e77df70ece4b04bfa3d0ab6309
3	blocked	\N	0	inconc	{"id":"3","system":"blocked","definition":"734aa20994ac829c","verdict":"inconc","reason":null,"started_at":1798913805825,"duration_ms":1125.024,"trigger":null,"changed":[],"affected":["cache"],"untested":[],"coverage":null,"review":null,"suspects":[],"tests":[{"name":"cache","instance":null,"covers":["cache"],"verdict":"inconc","reason":"the gate of `cache` was lost during the test (lost the gate: h2 protocol error: error reading a body from connection)","checks":1,"flaky":false,"wrote":true,"node":"one","isolation":{"cache":"block"},"started_ms":34.143,"duration_ms":1078.604,"witnessed":[],"held_ms":{}}]}	db0e1c1798d31dffc756d3f59466b6072cd9fb0863e2d44e8a0b089de3b16c26
4	slow	coordinator	0	\N	{"id":"","system":"slow","definition":"6f853d792cd1113c","verdict":null,"reason":null,"started_at":1798913807578,"duration_ms":0.0,"trigger":null,"changed":[],"affected":["web"],"untested":[],"coverage":null,"review":null,"suspects":[],"tests":[{"name":"first","instance":null,"covers":["web"],"verdict":"none","reason":null,"checks":0,"flaky":false,"wrote":false,"node":"one","isolation":{"web":"tag"},"started_ms":null,"duration_ms":0.0,"witnessed":[],"held_ms":{}},{"name":"second","instance":null,"covers":["web"],"verdict":"none","reason":null,"checks":0,"flaky":false,"wrote":false,"node":"one","isolation":{"web":"tag"},"started_ms":null,"duration_ms":0.0,"witnessed":[],"held_ms":{}}]}	72f78d29760a692f9b3bdeb20390b3fda420f70e86a19a48c9d7fecf6d99575d
\.


--
-- Data for Name: scoreboards; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.scoreboards (system, scoreboard) FROM stdin;
blocked	{"runs":{"inconc":1,"error":1},"tests":{"inconc":1,"error":1},"held_ms":{"db":42.728},"latest":["inconc",1798913806950],"records":{"cache":{"last_run":"3","definition":"","recent":[["inconc",null]]},"db":{"last_run":"2","definition":"","recent":[["error",null]]}},"calls":{}}
shop	{"runs":{"pass":1},"tests":{"pass":1},"held_ms":{},"latest":["pass",1798913805544],"records":{"greets":{"last_run":"1","definition":"5dd1d0b7b6e1707d","recent":[["pass",null]]}},"calls":{}}
\.


--
-- Data for Name: sights; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.sights (watch, place, parts) FROM stdin;
\.


--
-- Data for Name: standings; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.standings (system, standing) FROM stdin;
shop	{"passed":{"components":{"web":{"version":null,"places":[[null,null]],"connections":[],"settings":"067464cee4635048e19ebfd758952b0cdd9f9b770dfe1182c2f6ad2e2607521d"}},"tests":{"greets":{"covers":["web"],"digest":"f9f8abc64a594289a5f3303aa59e9a1987fd967635a74799a06f40dadc702b6c"}}},"owed":[],"owes_everything":false,"rolled_back":false}
\.


--
-- Data for Name: submissions; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.submissions (hash, submission) FROM stdin;
fa5b013fd6fb0ca9358368d33867dbf01886e807e7369d780a4cd93e75de405a	\\x0a8e057b226e616d65223a2273686f70222c22726576696577223a226e65766572222c226e6f646573223a7b7d2c226c696e6b73223a6e756c6c2c22636f6d706f6e656e7473223a7b22776562223a7b226e6f6465223a6e756c6c2c2261646472657373223a6e756c6c2c22696e7374616e636573223a5b5d2c22616c736f5f6174223a5b5d2c2263616e617279223a6e756c6c2c2276657273696f6e223a6e756c6c2c227761746368223a7b7d2c227265616479223a6e756c6c2c2263616c6c73223a5b5d2c227265616473223a5b5d2c2273746f726573223a5b5d2c22746573745f6177617265223a66616c73652c22666f7277617264735f746167223a66616c73652c2274696d655f637269746963616c223a66616c73652c226475706c6963617465223a6e756c6c2c22626c6f636b223a6e756c6c2c226275696c745f696e5f74657374223a6e756c6c2c2269736f6c6174696f6e223a6e756c6c2c22666f6c646572223a222f746d702f73686f70227d7d2c227465737473223a7b22677265657473223a7b22636f76657273223a5b22776562225d2c226e65656473223a7b7d2c2274696d656f7574223a22333073222c22726561645f6f6e6c79223a747275652c226e657665725f72656163686573223a5b5d2c227374657073223a5b7b2265786563223a7b22636f6d6d616e64223a5b2267726570222c226f6b222c226772656574696e67225d2c2266696c6573223a5b226772656574696e67225d7d7d5d2c22666f6c646572223a222f746d702f73686f70227d7d2c227363686564756c65223a6e756c6c2c226d657267655f77696e646f77223a6e756c6c2c2272656164795f77697468696e223a6e756c6c2c226e6f74696679223a5b5d2c226f6e5f6661696c223a6e756c6c7d1a580a06677265657473124e0a4c0a086772656574696e67124062353736626633323765313130613337333632396637663063306165346161393266313330323537363064306135353638323731626639663533313734363837
d6526cf3f6a8ca11a3aef12469364990088682d38387111d6581b31d16596a2d	\\x0af50a7b226e616d65223a22626c6f636b6564222c22726576696577223a226e65766572222c226e6f646573223a7b7d2c226c696e6b73223a6e756c6c2c22636f6d706f6e656e7473223a7b226462223a7b226e6f6465223a6e756c6c2c2261646472657373223a22687474703a2f2f3132372e302e302e313a3337323431222c22696e7374616e636573223a5b5d2c22616c736f5f6174223a5b5d2c2263616e617279223a6e756c6c2c2276657273696f6e223a6e756c6c2c227761746368223a7b7d2c227265616479223a6e756c6c2c2263616c6c73223a5b5d2c227265616473223a5b5d2c2273746f726573223a5b5d2c22746573745f6177617265223a66616c73652c22666f7277617264735f746167223a66616c73652c2274696d655f637269746963616c223a66616c73652c226475706c6963617465223a6e756c6c2c22626c6f636b223a7b22736f6c655f777269746572223a747275652c22736e617073686f74223a5b2274727565225d2c22726573746f7265223a5b2266616c7365225d2c22686f6c64223a6e756c6c2c2272656c65617365223a6e756c6c2c226d61785f686f6c64223a223273227d2c226275696c745f696e5f74657374223a6e756c6c2c2269736f6c6174696f6e223a6e756c6c2c22666f6c646572223a222f746d702f73686f70227d2c226361636865223a7b226e6f6465223a6e756c6c2c2261646472657373223a22687474703a2f2f3132372e302e302e313a3337383331222c22696e7374616e636573223a5b5d2c22616c736f5f6174223a5b5d2c2263616e617279223a6e756c6c2c2276657273696f6e223a6e756c6c2c227761746368223a7b7d2c227265616479223a6e756c6c2c2263616c6c73223a5b5d2c227265616473223a5b5d2c2273746f726573223a5b5d2c22746573745f6177617265223a66616c73652c22666f7277617264735f746167223a66616c73652c2274696d655f637269746963616c223a66616c73652c226475706c6963617465223a6e756c6c2c22626c6f636b223a7b22736f6c655f777269746572223a747275652c22736e617073686f74223a5b22746f756368222c227361766564225d2c22726573746f7265223a5b2274727565225d2c22686f6c64223a6e756c6c2c2272656c65617365223a6e756c6c2c226d61785f686f6c64223a22323073227d2c226275696c745f696e5f74657374223a6e756c6c2c2269736f6c6174696f6e223a6e756c6c2c22666f6c646572223a222f746d702f73686f70227d7d2c227465737473223a7b226462223a7b22636f76657273223a5b226462225d2c226e65656473223a7b7d2c2274696d656f7574223a22333073222c22726561645f6f6e6c79223a66616c73652c226e657665725f72656163686573223a5b5d2c227374657073223a5b7b2268747470223a7b226d6574686f64223a22504f5354222c2270617468223a222f227d2c22657870656374223a7b22737461747573223a3530317d7d5d2c22666f6c646572223a222f746d702f73686f70227d2c226361636865223a7b22636f76657273223a5b226361636865225d2c226e65656473223a7b7d2c2274696d656f7574223a22333073222c22726561645f6f6e6c79223a66616c73652c226e657665725f72656163686573223a5b5d2c227374657073223a5b7b2268747470223a7b226d6574686f64223a22504f5354222c2270617468223a222f227d2c22657870656374223a7b22737461747573223a3530317d7d2c7b2277616974223a223173227d5d2c22666f6c646572223a222f746d702f73686f70227d7d2c227363686564756c65223a6e756c6c2c226d657267655f77696e646f77223a6e756c6c2c2272656164795f77697468696e223a6e756c6c2c226e6f74696679223a5b5d2c226f6e5f6661696c223a6e756c6c7d
3c8b60b9c0ba053dcad78337a6eefa72ed2a8bc27ddf6469578b5bb5ebcd9fb0	\\x0ae1067b226e616d65223a22736c6f77222c22726576696577223a226e65766572222c226e6f646573223a7b7d2c226c696e6b73223a6e756c6c2c22636f6d706f6e656e7473223a7b22776562223a7b226e6f6465223a6e756c6c2c2261646472657373223a22687474703a2f2f3132372e302e302e313a3137343731222c22696e7374616e636573223a5b5d2c22616c736f5f6174223a5b5d2c2263616e617279223a6e756c6c2c2276657273696f6e223a6e756c6c2c227761746368223a7b7d2c227265616479223a6e756c6c2c2263616c6c73223a5b5d2c227265616473223a5b5d2c2273746f726573223a5b5d2c22746573745f6177617265223a747275652c22666f7277617264735f746167223a66616c73652c2274696d655f637269746963616c223a66616c73652c226475706c6963617465223a6e756c6c2c22626c6f636b223a6e756c6c2c226275696c745f696e5f74657374223a6e756c6c2c2269736f6c6174696f6e223a6e756c6c2c22666f6c646572223a222f746d702f73686f70227d7d2c227465737473223a7b226669727374223a7b22636f76657273223a5b22776562225d2c226e65656473223a7b7d2c2274696d656f7574223a22333073222c22726561645f6f6e6c79223a66616c73652c226e657665725f72656163686573223a5b5d2c227374657073223a5b7b2265786563223a7b22636f6d6d616e64223a5b227368222c222d63222c22746f756368202f746d702f73686f702f737461727465643b20736c6565702031225d7d7d5d2c22666f6c646572223a222f746d702f73686f70227d2c227365636f6e64223a7b22636f76657273223a5b22776562225d2c226e65656473223a7b7d2c2274696d656f7574223a22333073222c22726561645f6f6e6c79223a66616c73652c226e657665725f72656163686573223a5b5d2c227374657073223a5b7b2265786563223a7b22636f6d6d616e64223a5b227368222c222d63222c22746f756368202f746d702f73686f702f737461727465643b20736c6565702031225d7d7d5d2c22666f6c646572223a222f746d702f73686f70227d7d2c227363686564756c65223a6e756c6c2c226d657267655f77696e646f77223a6e756c6c2c2272656164795f77697468696e223a6e756c6c2c226e6f74696679223a5b5d2c226f6e5f6661696c223a6e756c6c7d
\.


--
-- Data for Name: systems; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.systems (name, submission) FROM stdin;
shop	fa5b013fd6fb0ca9358368d33867dbf01886e807e7369d780a4cd93e75de405a
blocked	d6526cf3f6a8ca11a3aef12469364990088682d38387111d6581b31d16596a2d
slow	3c8b60b9c0ba053dcad78337a6eefa72ed2a8bc27ddf6469578b5bb5ebcd9fb0
\.


--
-- Data for Name: triggers; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.triggers (owner, id, system, source, idempotency_key, request, fate, run, note) FROM stdin;
coordinator	1	shop	apply	\N	{"record":{"id":1,"system":"shop","source":"apply","by":"operator","at":1798913803449,"changes":[{"name":"everything","what":"no applied file has passed yet"}],"fate":"waiting","run":null,"note":null},"key":null,"selection":{"changed":[],"tests":[],"strict":false,"coverage":{},"everything":false,"removed":[],"changed_tests":[],"new_instances":{},"leave_out":[],"pins":{},"agreed":null},"versions":{}}	"merged"	1	\N
\.


--
-- Name: runs_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.runs_id_seq', 4, true);


--
-- Name: _sqlx_migrations _sqlx_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);


--
-- Name: access access_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.access
    ADD CONSTRAINT access_pkey PRIMARY KEY (kind, name);


--
-- Name: applied applied_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.applied
    ADD CONSTRAINT applied_pkey PRIMARY KEY (system);


--
-- Name: deliveries deliveries_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (run, "position");


--
-- Name: drains drains_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.drains
    ADD CONSTRAINT drains_pkey PRIMARY KEY (node);


--
-- Name: file_chunks file_chunks_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.file_chunks
    ADD CONSTRAINT file_chunks_pkey PRIMARY KEY (hash, "position");


--
-- Name: files files_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.files
    ADD CONSTRAINT files_pkey PRIMARY KEY (hash);


--
-- Name: learned learned_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.learned
    ADD CONSTRAINT learned_pkey PRIMARY KEY (system, test);


--
-- Name: marks marks_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (system, component, hop_end);


--
-- Name: node_samples node_samples_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.node_samples
    ADD CONSTRAINT node_samples_pkey PRIMARY KEY (span, at);


--
-- Name: passes passes_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.passes
    ADD CONSTRAINT passes_pkey PRIMARY KEY (hash);


--
-- Name: retests retests_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.retests
    ADD CONSTRAINT retests_pkey PRIMARY KEY (owner, system);


--
-- Name: run_plans run_plans_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.run_plans
    ADD CONSTRAINT run_plans_pkey PRIMARY KEY (run);


--
-- Name: run_summaries run_summaries_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.run_summaries
    ADD CONSTRAINT run_summaries_pkey PRIMARY KEY (run);


--
-- Name: run_terms run_terms_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.run_terms
    ADD CONSTRAINT run_terms_pkey PRIMARY KEY (term, run);


--
-- Name: run_tests run_tests_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.run_tests
    ADD CONSTRAINT run_tests_pkey PRIMARY KEY (run, "position");


--
-- Name: runs runs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);


--
-- Name: scoreboards scoreboards_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.scoreboards
    ADD CONSTRAINT scoreboards_pkey PRIMARY KEY (system);


--
-- Name: sights sights_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.sights
    ADD CONSTRAINT sights_pkey PRIMARY KEY (watch, place);


--
-- Name: standings standings_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.standings
    ADD CONSTRAINT standings_pkey PRIMARY KEY (system);


--
-- Name: submissions submissions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.submissions
    ADD CONSTRAINT submissions_pkey PRIMARY KEY (hash);


--
-- Name: systems systems_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.systems
    ADD CONSTRAINT systems_pkey PRIMARY KEY (name);


--
-- Name: triggers triggers_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.triggers
    ADD CONSTRAINT triggers_pkey PRIMARY KEY (owner, id);


--
-- Name: access_changes; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX access_changes ON public.access USING btree (revision);


--
-- Name: audit_by_time; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX audit_by_time ON public.audit USING btree (recorded_at);


--
-- Name: run_plans_by_submission; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX run_plans_by_submission ON public.run_plans USING btree (submission);


--
-- Name: run_summaries_by_system; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX run_summaries_by_system ON public.run_summaries USING btree (system, run, verdict);


--
-- Name: run_summaries_by_verdict; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX run_summaries_by_verdict ON public.run_summaries USING btree (verdict, run, system);


--
-- Name: run_terms_by_run; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX run_terms_by_run ON public.run_terms USING btree (run);


--
-- Name: runs_by_request_key; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX runs_by_request_key ON public.runs USING btree (request_key);


--
-- Name: runs_going_on; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX runs_going_on ON public.runs USING btree (owner) WHERE (verdict IS NULL);


--
-- Name: triggers_by_key; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX triggers_by_key ON public.triggers USING btree (idempotency_key) WHERE (idempotency_key IS NOT NULL);


--
-- Name: triggers_waiting; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX triggers_waiting ON public.triggers USING btree (owner, system) WHERE (fate IS NULL);


--
-- Name: run_tests run_tests_run_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.run_tests
    ADD CONSTRAINT run_tests_run_fkey FOREIGN KEY (run) REFERENCES public.runs(id);


--
-- PostgreSQL database dump complete
--



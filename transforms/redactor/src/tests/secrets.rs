use super::*;

#[test]
fn a_secret_is_known_by_its_name_in_any_style() {
    let names = [
        "password",
        "PGPASSWORD",
        "clientSecret",
        "X-Api-Key",
        "APIKey",
        "api key",
        "pass\\u0077ord",
        "http.request.header.authorization",
        "Set-Cookie",
        "aws_secret_access_key",
        "id_token",
        "x-amz-security-token",
        "Ocp-Apim-Subscription-Key",
        "password_confirmation",
        "api_key_2",
        "credentials.0.value",
        "user[password]",
        "密码",
        "Пароль",
        "token",
        "GITHUB_TOKEN",
        "db_pass",
        "password_1",
        "api.key",
    ];
    assert_marked(KEEP, "█", &names.map(|name| format!(r#"{{"{name}":"«hunter two»"}}"#)));
}

#[test]
fn a_secret_is_found_in_any_structure() {
    assert_marked(
        KEEP,
        "█",
        &[
            r#"{"h":[["x-api-key","«a»"],["accept","b"]],"rawHeaders":["Host","a","Cookie","«b»"]}"#,
            r#"{"argv":["run","--api-key","«a»","--verbose","b"]}"#,
            r#"{"env":[{"name":"DB_PASSWORD","value":"«a»"},{"Value":"«b»","Key":"secret"}]}"#,
            r#"{"type":"password","value":"«a»","auth":["ann","«hunter2»"]}"#,
            r#"{"key":"k1","name":"password","value":"«a»"}"#,
            r#"{"a":[{"key":"http.request.header.cookie","value":{"stringValue":"«a»"}}]}"#,
            r#"{"openai_key":"«§»","tokens":["«§»","word"],"auth":{"value":"«§»","user_id":"§"}}"#,
            r#"{"user_api_key_hash":"«sk-1234»"}"#,
            r#"{"properties":{"password":{"type":"string","description":"A b","default":"«a»"}}}"#,
        ],
    );
    assert_redacts(
        KEEP,
        &[
            (r#"{"password":1234,"secret":{"a":[1]}}"#, r#"{"password":"█","secret":"█"}"#),
            (
                r#"{"a":[{"key":"api_key","value":{"arrayValue":{"values":[{"intValue":"1"}]}}}]}"#,
                r#"{"a":[{"key":"api_key","value":{"stringValue":"█"}}]}"#,
            ),
            (
                r#"{"r":[{"delta":"use s"},{"delta":"x","index":1},{"delta":"k-"},{"delta":"§ now"}]}"#,
                r#"{"r":[{"delta":"use █"},{"delta":"x","index":1},{"delta":""},{"delta":" now"}]}"#,
            ),
        ],
    );
}

#[test]
fn counts_ids_and_facts_about_secrets_are_left_alone() {
    assert_marked(
        KEEP,
        "█",
        &[
            r#"{"max_tokens":9,"usage":{"inputTokens":1,"prompt_tokens_details":{"cached_tokens":0}}}"#,
            r#"{"a":[{"key":"gen_ai.usage.input_tokens","value":{"intValue":"12"}}]}"#,
            r#"{"gen_ai.token.type":"input","progressToken":"§","next_page_token":"§","eos_token":"x"}"#,
            r#"{"user_api_key_hash":"§","user_api_key_alias":"a","user_api_key_team_id":"§"}"#,
            r#"{"secretary":"Ann","tokenizer":"bpe","author":"a","password":null,"secret":"","pass":true}"#,
            r#"{"secret_name":"db","authentication_event_id":"§","prompt_cache_key":"§","key_id":"§"}"#,
            r#"{"required":["password","user"],"logprobs":[{"token":"Hi","logprob":-0.5}]}"#,
            r#"{"envelope":{"payload":{"role":"user","content_sha256":"§"},"signature_b64":"§=="}}"#,
        ],
    );
}

#[test]
fn a_signed_record_is_no_hiding_place() {
    let event = r#"{"signed":{"password":"«a»","key_id":"«sk-§»"},"signature_b64":"«hf_§»"}"#;
    assert_marked("{}", "█", &[event]);
}

#[test]
fn a_credential_is_known_by_its_shape_wherever_it_stands() {
    let shapes = [
        "sk-|§",
        "sk-proj-|§",
        "sk-ant-|api03-§",
        "AK|IAZQ7LM2XV3RT4KP6W",
        "AB|SK§§==",
        "AI|za§abc",
        "ya|29.§",
        "hf|_§",
        "gsk|_§",
        "gh|p_§abcd",
        "github|_pat_§",
        "gl|pat-§",
        "npm|_§abcd",
        "xo|xb-123-456-§",
        "sk|_live_§",
        "wh|sec_§",
        "SG|.§.§",
        "ey|J§.eyJ§.§",
        "hv|s.§",
    ];
    let places = ["{}", "密钥是{}です", "a\n{}, b", r"a\n{}", "x%20{}", "\x1b[31m{}", "KEY_{} ok"];
    let texts = shapes.iter().flat_map(|shape| {
        places.map(|place| place.replace("{}", &format!("«{}»", shape.replace('|', ""))))
    });
    assert_masked_in_text(KEEP, &Vec::from_iter(texts));
}

#[test]
fn a_secret_is_known_by_the_text_before_it() {
    let pem = |edge| format!("-----{edge} RSA PRIVATE KEY-----");
    assert_masked_in_text(
        KEEP,
        &[
            "curl -H 'Authorization: Bearer «§»' https://example.com",
            "Proxy-Authorization: Basic «dTpw»\r\nHost: a",
            "Authorization=«§» next",
            "Cookie: «a=1; sid=2»\nHost: a",
            "postgres://app:«p@ss»@db:5432/x and redis://:«a/b»@cache",
            "u=postgres%3A%2F%2Fapp%3A«hunter2»%40db",
            "GET /v1?key=«abcdef»&alt=sse&access_token=«a.b»&x=1",
            "next=%2Fa%3Fapi_key%3D«hunter2»%26x%3D1",
            "REGION=eu\nDB_PASSWORD=«p&ss;w0rd!»\nexport GITHUB_TOKEN=\"«a b»\"",
            "Server=db;Pwd=«hunter»;User Id=app",
            "[default]\naws_secret_access_key = «a/b+c»\nregion = eu",
            "db:\n  password: «letmein»\n  api-key: '«a b»'\n  secret: |\n    «abc»\n  port: 1",
            "- name: DB_PASSWORD\n  value: «letmein»",
            "password:\u{a0}«hunter22»",
            "<password>«a b»</password> <add key=\"ApiKey\" value=\"«abc»\"/>",
            "<secret><![CDATA[«a<b»]]></secret>",
            "tool --db-password «letmein» --token=«abc» -v; curl -u bob:«letmein» x; mysql -u a -p«b»",
            "Client(api_key='«abc»', timeout=3)",
            r#"got \"password\": \"«a b»\" and &quot;secret&quot;:&quot;«c»&quot;"#,
            "my password is «hunter2», and the stripe key: «§»",
            "token=«hunter22» STRIPE_KEY=«hunter22» /cb?code=«§»&state=1 map[X-Api-Key:[«abc1»]]",
            "a%253Fapi_key%253D«abc»%2526b%253D1 \x1b[36mpassword\x1b[0m=«abc»\x1b[0m",
            "password = '''«a b»'''; CREATE USER a IDENTIFIED BY '«hunter2»'",
            "Content-Disposition: form-data; name=\"password\"\r\n\r\n«a b»\r\n--x",
            "passwords:\n  - «letmein»\nport: 1",
            "密码：«hunter2»，谢谢",
            &format!("{}\n«§\n§==»\n{}\nok", pem("BEGIN"), pem("END")),
            &format!("{}\n«§ cut»", pem("BEGIN")),
        ],
    );
}

#[test]
fn a_password_is_found_in_any_connection_string() {
    assert_masked_in_text(
        KEEP,
        &[
            "smtp://me@corp.com:«Tr0ub4dor»@smtp.h:587 imap://me@corp.com:«a/b»@imap.corp.com",
            "root:«Tr0ub4dor»@tcp(db:3306)/app dsn=app:«p@s:s»@unix(/run/db)/x root:«abc»@/app",
            "mysql://root:«abc»@tcp(db)/x app:«abc»@db.internal:5432/x pg://u:«1a/b»@db",
            "root:«abc»@(db:3306)/app me:«abc»@acct.example.com/db",
            "jdbc:oracle:thin:scott/«Tr0ub4dor»@db:1521/x sqlplus -s scott/«tiger»@orcl",
            "ssh://git@example.com:org/repo@v1.2 https://ann@example.com:8080/a@b.com",
            "jdbc:oracle:thin:@db:1521/x root@tcp(db:3306)/app root:${PW}@tcp(db)/x",
            "mailto:ann@example.com sip:ann@example.com:5060 app:1.2@sha256:12ab ann@host:22",
        ],
    );
}

#[test]
fn a_secret_is_found_behind_a_type_a_wrapper_or_a_scheme() {
    assert_masked_in_text(
        KEEP,
        &[
            "api_key: str = '«9f3c»'",
            "const password: string = \"«a b»\"; var secret string = \"«c»\"",
            "password: Optional[str] = \"«a»\"\nsecret: str | None = '«b»'\npwd: SecretStr = SecretStr('«c»')",
            "const API_KEY: &'static str = \"«a»\"; let token: String = String::from(\"«§»\");",
            "Config { password: Some(\"«a b»\"), secret: Some(Secret(\"«c»\")), user: Some(\"ann\") }",
            r#"password: Some("«a»"), tags: ["b", "c"], BasicAuth("ann", "«d»"), auth=["ann", "«e»"]"#,
            "let password: &str = r#\"«a b»\"#;",
            "password = Some(\"«a b»\")",
            "get(url, auth=('admin', '«a b»')); HTTPBasicAuth(user, \"«c»\")",
            "Authorization: SSWS «00aB-cdef»\nauthorization: zoho-oauthtoken «1000.ab12»",
            "-H 'Authorization: Custom «id=\"a\", mac=\"b\"»' -H 'Authorization: SharedKey «acct:YWJj=»'",
            "api_key: str = os.getenv(\"KEY\")\npassword: str | None = None\neos_token: str = \"</s>\"",
            "auth=(user, password) password: Some(value) Authorization: SSWS ${TOKEN}",
            "Authorization: denied user=ann. Authorization: Access forbidden.",
        ],
    );
}

#[test]
fn a_command_array_is_read_as_its_command_line() {
    assert_marked(
        KEEP,
        "█",
        &[
            r#"{"argv":["curl","-u","admin:«a \"b»","https://example.com"]}"#,
            r#"{"a":["curl","-su","admin:«a»"],"b":["curl","-k","-uadmin:«b»"]}"#,
            r#"{"argv":["/usr/bin/mysql","-P",3306,"-u","root","-p«abc»","app"]}"#,
            r#"{"a":["sshpass","-p","«abc»","ssh"],"b":["docker","login","-u","ann","-p","«abc»"]}"#,
            r#"{"argv":["curl","-H","Cookie: «a=1»","/v1?key=«abcdef»&alt=sse"]}"#,
            r#"{"key":"process.command_args","value":{"arrayValue":{"values":[{"stringValue":"curl"},{"stringValue":"-u"},{"stringValue":"a:«b»"}]}}}"#,
            r#"{"a":["docker","run","-u","1000:1000","-p","80:80"],"b":["mkdir","-p","x"],"c":["mysql","-p","app"]}"#,
        ],
    );
}

#[test]
fn security_metrics_stay_and_numeric_secrets_do_not() {
    assert_marked(
        KEEP,
        "█",
        &[
            r#"{"authorization":{"decision":"deny"},"password_attempts":3,"authorization_latency_ms":4,"eval":{"pass":1}}"#,
            r#"{"authorization_latency_ms":"4000.5","password_resets":2,"eval.pass":0.5,"authorization":"denied"}"#,
            r#"{"authorization":{"scheme":"Basic","value":"«dTpw»","password":"«a»","novel":"«§»","tenant":"acme"}}"#,
            r#"{"authorization":["«Custom a»"],"password_attempts":"«hunter2»","pass":"«hunter2»"}"#,
        ],
    );
    let names = ["password", "db_pass", "pin", "password_confirmation", "api_key_2"];
    let short = names.map(|name| (name, 123));
    for (name, number) in short.into_iter().chain([("pass", 1234), ("otp_sent", 123_456)]) {
        let want = format!(r#"{{"{name}":"█"}}"#);
        assert_redacts(KEEP, &[(&format!(r#"{{"{name}":{number}}}"#), &want)]);
    }
}

#[test]
fn a_canary_challenge_is_masked_and_its_event_names_are_not() {
    assert_masked_in_text(
        KEEP,
        &["it said «canary_§».", "canary_response canary_capability_profile_signature_invalid"],
    );
}

#[test]
fn prose_and_code_about_secrets_are_left_alone() {
    assert_masked_in_text(
        KEEP,
        &[
            "the bearer of bad news uses Bearer authentication, a risk-based task-§ plan",
            "Password: at least eight characters. The secret: love. Your password is incorrect.",
            "api_key = os.getenv(\"API_KEY\"); Client(api_key=API_KEY, password=None)",
            "def login(password: str, secret: Optional[str]): max_tokens=100",
            "PWD=/home/ann password = input(\"Enter password: \") token: expired",
            "PASSWORD=${PASSWORD} API_KEY=<your key> Authorization: Bearer $TOKEN",
            "https://example.com:8080/a@b?page_token=§&cache_key=§ key_id=§",
            "pip install sk-learn-contrib-tools; key: gpt-4o-mini-2024-07-18",
        ],
    );
}

#[test]
fn json_in_a_string_is_redacted_as_json() {
    assert_masked_in_text(
        KEEP,
        &[
            r#"{"a": {"password": "«x\"y»"}, "max_tokens": 5, "b": "line\n«sk\u002d§»"}"#,
            r#"{"arguments": "{\"api_key\": \"«a»\", \"url\": \"/?token=«abcdef»\"}"}"#,
            r#""{\"cookie\": \"«a»\"}""#,
            r#"POST /v1 body=[{"name": "x-api-key", "value": "«a»"}] took 3ms"#,
            r#"{"a": [1, {"credentials": "«cut sho»"#,
            r#"{'ok': True, 'X-Api-Key': '«it\'s "a"»', 'h': [(b'cookie', b'«a»')]}"#,
            r#"{'client': <Client at 0x1>, 'password': '«a»'}"#,
        ],
    );
    let number =
        (r#"{"a":"{\"password\":12,\"b\":1}"}"#, r#"{"a":"{\"password\":\"█\",\"b\":1}"}"#);
    assert_redacts(KEEP, &[number]);
}

#[test]
fn a_gate_event_passes_and_another_jwt_does_not() {
    let header = "eyJhbGciOiJFZERTQSIsInR5cCI6ImdhdGUtZXZlbnQrand0In0";
    assert_masked_in_text(KEEP, &[format!("{header}.eyJ§.§ «eyJ§.eyJ§.§»")]);
}

#[test]
fn a_card_number_needs_an_issuer_and_a_checksum() {
    assert_masked_in_text(
        KEEP,
        &[
            "pay «4111111111111111», «5555-5555-5555-4444» or 2024 «3782 822463 10005» 123",
            "4111111111111112 0.4111111111111111 1783684800000002 a4111111111111111",
        ],
    );
    let event =
        r#"{"n":4111111111111111,"span_id":"4111111111111111","card_id":"4111111111111111"}"#;
    assert_redacts(KEEP, &[(event, r#"{"n":"█","span_id":"4111111111111111","card_id":"█"}"#)]);
}

#[test]
fn other_personal_data_is_masked_only_when_asked() {
    let texts = [
        "write to «ann.lee+x@example.co.uk».",
        "call «+44 20 7946 0958» or «(202) 555-0143»",
        "to «GB82 WEST 1234 5698 7654 32» NOW, not GB82WEST12345698765433",
        "ssn «078-05-1120», nino «AB 12 34 56 C»",
        "from «192.0.2.1» and «2001:db8::1» at 12:30:45, version 1.2.3.4.5",
    ];
    let options = r#"{"enable": ["email", "phone", "iban", "national-id", "ip-address"]}"#;
    assert_masked_in_text(options, &texts);
    assert_masked_in_text("{}", &texts.map(|text| text.replace(['«', '»'], "")));
}

//! The `aws_kinesis_firehose` sink, against a stub that enforces the service's limits, and against moto.

use std::io::read_to_string;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::{GzDecoder, MultiGzDecoder};
use serde_json::{Value, json};

use crate::mock::{Answer, Mock, Request, events, numbers, status};
use crate::network::pipeline;
use crate::project::{CONFIG, Project, Ran, Running, ndjson, repository};

const KEYS: &str = "auth.access_key_id = \"from-config\"\nauth.secret_access_key = \"x\"";

fn firehose(endpoint: &str, options: &str, input: &str) -> Project {
    let project = Project::new(&pipeline(&format!(
        "type = \"aws_kinesis_firehose\"\nstream_name = \"events\"\nregion = \"us-east-1\"\n\
         endpoint = \"{endpoint}\"\n{options}"
    )));
    project.write("in.log", input);
    project
}

/// A run that sees none of the machine's own AWS settings.
fn isolated(project: &Project, arguments: &[&str]) -> Command {
    let mut command = project.command(arguments);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
        command.env_remove(name);
    }
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("HOME", project.path(""));
    command
}

fn run_once(project: &Project, variables: &[(&str, &str)]) -> Ran {
    let mut command = isolated(project, &["run", CONFIG, "--once", "--log-level", "trace"]);
    Ran::from(command.envs(variables.iter().copied()).output().unwrap()).expect(0)
}

fn records(request: &Request) -> Vec<Vec<u8>> {
    let call: Value = serde_json::from_str(&request.body).unwrap();
    let data = |record: &Value| BASE64_STANDARD.decode(record["Data"].as_str().unwrap()).unwrap();
    call["Records"].as_array().unwrap().iter().map(data).collect()
}

fn text(request: &Request) -> String {
    String::from_utf8(records(request).concat()).unwrap()
}

fn error(name: &str) -> Answer {
    status(400).body(json!({"__type": name, "message": "echoed-value"}))
}

/// Answers as the service does, failing the records at these positions.
fn put(request: &Request, failing: &[usize]) -> Answer {
    let records = records(request);
    assert_eq!(request.headers["x-amz-target"], "Firehose_20150804.PutRecordBatch");
    let is_too_large = records.iter().any(|record| record.len() > 1_024_000);
    if records.len() > 500 || request.body.len() > 4_000_000 || is_too_large {
        return error("ValidationException");
    }
    let answer = |at| match failing.contains(&at) {
        true => json!({"ErrorCode": "ServiceUnavailableException", "ErrorMessage": "Slow down."}),
        false => json!({"RecordId": "id"}),
    };
    let answers: Vec<_> = (0..records.len()).map(answer).collect();
    status(200).body(json!({"FailedPutCount": failing.len(), "RequestResponses": answers}))
}

fn signed_by(request: &Request) -> &str {
    request.headers["authorization"].split(['=', '/']).nth(1).unwrap()
}

#[test]
fn calls_keep_to_the_limits_and_a_record_past_them_is_rejected_unsent() {
    let sized = |bytes: usize| format!("{{\"a\":\"{}\"}}\n", "x".repeat(bytes - 9));
    let fitting = events(0..1200, |_| false) + &sized(1_024_000).repeat(7);
    let mock = Mock::start(|request| put(request, &[]));
    let options = format!("{KEYS}\nrequest.concurrency = 1");
    let project = firehose(&mock.url(), &options, &(sized(1_024_001) + &fitting));
    assert_eq!(run_once(&project, &[]).count("too_large"), Some(1));
    assert!(mock.requests().iter().all(|request| request.status == 200));
    assert!(mock.requests().iter().map(text).collect::<String>() == fitting);
}

#[test]
fn each_record_is_compressed_on_its_own() {
    let (mock, input) = (Mock::start(|request| put(request, &[])), events(0..3, |_| false));
    run_once(&firehose(&mock.url(), &format!("{KEYS}\ncompression = \"gzip\""), &input), &[]);
    let records = records(&mock.requests()[0]);
    let lines = records.iter().map(|record| read_to_string(GzDecoder::new(&record[..])).unwrap());
    assert!(lines.eq(input.split_inclusive('\n')));
}

#[test]
fn only_failed_records_are_sent_again_and_the_source_waits_for_them() {
    let mock = Mock::start(|request| match records(request).len() {
        500 => put(request, &[0, 250, 499]),
        _ => put(request, &[0, 1, 2]),
    });
    let project = firehose(&mock.url(), KEYS, &events(0..500, |_| false));
    let running = project.spawn(isolated(&project, &["run", CONFIG]));
    project.wait_until("three calls", || mock.count() >= 3);
    assert_eq!(running.stop(), 1);
    assert!(mock.requests()[1..].iter().all(|request| numbers(&text(request)) == [0, 250, 499]));

    let mut failing = vec![7];
    mock.answer(move |request| put(request, &std::mem::take(&mut failing)));
    assert_eq!(run_once(&project, &[]).count("delivered"), Some(500));
    assert_eq!(numbers(&text(mock.requests().last().unwrap())), [7]);
}

#[test]
fn a_400_about_the_stream_or_a_doubtful_200_is_an_outage() {
    let mut answers = [
        error("com.amazonaws.firehose#ResourceNotFoundException"),
        error("AccessDeniedException"),
        error("echoed-value"),
        status(400).header("x-amzn-errortype", "ThrottlingException:http://echoed-value/"),
        status(200).body("{}"),
        status(200).body(json!({"FailedPutCount": 0, "RequestResponses": [{"RecordId": "id"}]})),
        status(200).body(json!({"FailedPutCount": 1, "RequestResponses": [{}, {}]})),
    ]
    .into_iter();
    let mock = Mock::start(move |request| answers.next().unwrap_or_else(|| put(request, &[])));
    let ran = run_once(&firehose(&mock.url(), KEYS, &events(0..2, |_| false)), &[]);
    assert!(!ran.says("with ResourceNotFoundException").stderr.contains("echoed-value"));
    assert_eq!(
        mock.requests().iter().map(text).collect::<Vec<_>>(),
        vec![events(0..2, |_| false); 8]
    );
}

#[test]
fn credentials_come_from_the_standard_places_and_are_never_logged() {
    let secret = ["made", "up", "secret"].join("-");
    let (container, role) = (
        json!({"AccessKeyId": "from-container", "SecretAccessKey": secret, "Token": secret, "Expiration": "2099-01-01T00:00:00Z"}),
        format!(
            "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ASIAFROMTHEROLE00000</AccessKeyId>\
             <SecretAccessKey>{secret}</SecretAccessKey><SessionToken>{secret}</SessionToken>\
             <Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
        ),
    );
    let issuer = Mock::start(move |request| match request.line.as_str() {
        "GET /container" => status(200).body(&container),
        _ => status(200).body(&role),
    });
    let (issuer_url, container_url) = (issuer.url(), format!("{}/container", issuer.url()));
    let in_environment =
        [("AWS_ACCESS_KEY_ID", "from-environment"), ("AWS_SECRET_ACCESS_KEY", &*secret)];
    let assume = "auth.assume_role = \"arn:aws:iam::123456789012:role/logs\"";
    for (options, variables, key) in [
        (KEYS, &in_environment[..], "from-config"),
        ("", &in_environment, "from-environment"),
        ("auth.profile = \"other\"", &in_environment, "from-profile"),
        ("", &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*container_url)], "from-container"),
        (
            &format!("{KEYS}\n{assume}"),
            &[("AWS_ENDPOINT_URL_STS", &*issuer_url)],
            "ASIAFROMTHEROLE00000",
        ),
    ] {
        let mock = Mock::start(|request| put(request, &[]));
        let project = firehose(&mock.url(), options, &events(0..1, |_| false));
        let profile =
            format!("[other]\naws_access_key_id = from-profile\naws_secret_access_key = {secret}");
        project.write(".aws/credentials", profile);
        assert!(!run_once(&project, variables).stderr.contains(&secret), "{key}");
        assert_eq!(signed_by(&mock.requests()[0]), key);
    }
}

#[test]
fn missing_or_replaced_credentials_are_waited_for_and_disabled_metadata_is_not_asked() {
    let metadata = Mock::start(|_| status(404));
    let mock = Mock::start(|request| match signed_by(request) {
        "new" => put(request, &[]),
        _ => error("UnrecognizedClientException"),
    });
    let project = firehose(&mock.url(), "", &events(0..1, |_| false));
    let mut command = isolated(&project, &["run", CONFIG]);
    command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url());
    let running = project.spawn(command);
    project.wait_for_log("no usable AWS credentials");
    for key in ["old", "new"] {
        let profile = format!("[default]\naws_access_key_id = {key}\naws_secret_access_key = x\n");
        project.write(".aws/credentials", profile);
        project
            .wait_until(key, || mock.requests().last().is_some_and(|last| signed_by(last) == key));
    }
    assert_eq!((running.stop(), metadata.count()), (0, 0));
}

#[test]
fn the_example_pipeline_passes_its_own_test_and_delivers_redacted_events() {
    let example = repository().join("examples/firehose/pipeline.toml");
    let project = Project::new(&std::fs::read_to_string(example).unwrap());
    let secret = ["made", "up", "password"].join("-");
    let event = json!({"event_id": "e1", "schema_version": "v1", "password": secret});
    project.write("in.log", format!("{{\"event_id\":\"e0\"}}\n{event}\n"));
    let mock = Mock::start(|request| put(request, &[]));
    let variables = [
        ("DATA_DIR", "data"),
        ("INPUT", "in.log"),
        ("API_ADDRESS", "127.0.0.1:0"),
        ("DISK_BUFFER_MAX_SIZE", "64 MiB"),
        ("AWS_ENDPOINT_URL_FIREHOSE", &mock.url()),
        ("AWS_ACCESS_KEY_ID", "a"),
        ("AWS_SECRET_ACCESS_KEY", "b"),
    ];
    Ran::from(isolated(&project, &["test", CONFIG]).envs(variables).output().unwrap()).expect(0);
    // Keeps the run on loopback whatever the sink makes of the variable.
    let pinned = "endpoint = \"${AWS_ENDPOINT_URL_FIREHOSE}\"\nstream_name";
    project.write(CONFIG, project.read(CONFIG).replace("stream_name", pinned));
    assert_eq!(run_once(&project, &variables).count("missing_field"), Some(1));
    let stored = records(&mock.requests()[0]).concat();
    let stored = read_to_string(MultiGzDecoder::new(&stored[..])).unwrap();
    let [event] = &ndjson(&stored)[..] else { panic!("expected one event") };
    assert_eq!(json!([event["ingest_source"], event["source_offset"]]), json!(["ai_app_logs", 18]));
    assert!(!stored.contains(&secret) && !project.leaks(&secret, &["in.log"]));
}

#[test]
fn a_wrong_option_is_named() {
    let without_endpoint =
        "type = \"aws_kinesis_firehose\"\nstream_name = \"s\"\nregion = \"eu-west-1\"";
    for (from, to, says) in [
        ("\"s\"", "\"arn:aws:firehose:s\"", "not the ARN"),
        ("eu-west-1", "logs.example/", "not a region"),
        ("region = \"eu-west-1\"", "", "set AWS_REGION"),
        ("\"s\"", "\"s\"\nbatch.max_events = 501", "from 1 to 500"),
        ("\"s\"", "\"s\"\nauth.access_key_id = \"a\"", "add `auth.secret_access_key`"),
        ("\"s\"", "\"s\"\nrequest_retry_partial = false", "always sent again"),
        ("", "", "allow_plain_http"),
    ] {
        let project = Project::new(&pipeline(&without_endpoint.replacen(from, to, 1)));
        let mut command = isolated(&project, &["validate", CONFIG]);
        command.env(
            "AWS_ENDPOINT_URL",
            if from.is_empty() { "http://logs.example" } else { "http://127.0.0.1:1" },
        );
        Ran::from(command.output().unwrap()).expect(2).says(says);
    }
}

#[test]
#[ignore = "needs moto_server on PATH"]
fn moto_checks_the_signature_and_stores_every_event() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut moto = Command::new("moto_server");
    moto.args(["-H", "127.0.0.1", "-p", &address.port().to_string()]);
    moto.env("AWS_EC2_METADATA_DISABLED", "true").stdout(Stdio::null()).stderr(Stdio::null());
    let _moto = Running(moto.spawn().expect("moto_server is on PATH"));
    let (url, client) =
        (format!("http://{address}"), reqwest::blocking::Client::builder().no_proxy());
    let client = client.build().unwrap();
    let call = |service: &str, request: reqwest::blocking::RequestBuilder| {
        let scope =
            format!("AWS4-HMAC-SHA256 Credential=x/20260101/us-east-1/{service}/aws4_request");
        request
            .header("authorization", scope)
            .send()
            .unwrap()
            .error_for_status()
            .unwrap()
            .bytes()
            .unwrap()
    };
    let iam = |action: &str| {
        let request = client.post(&url).header("content-type", "application/x-www-form-urlencoded");
        call("iam", request.body(format!("Version=2010-05-08&UserName=u&Action={action}")))
    };
    let tagged = |xml: &[u8], tag: &str| -> Vec<String> {
        let (xml, tag) = (String::from_utf8_lossy(xml), format!("<{tag}>"));
        xml.split(&tag).skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect()
    };
    let unchecked_calls = |count: &'static str| {
        let request =
            client.post(format!("{url}/moto-api/reset-auth")).header("content-type", "text/plain");
        request.body(count).send().unwrap().error_for_status().unwrap()
    };
    Project::new("").wait_until("moto", || client.get(format!("{url}/moto-api/")).send().is_ok());

    call("s3", client.put(format!("{url}/bucket")));
    let destination =
        json!({"BucketARN": "arn:aws:s3:::bucket", "RoleARN": "arn:aws:iam::123456789012:role/r"});
    let stream =
        json!({"DeliveryStreamName": "events", "ExtendedS3DestinationConfiguration": destination});
    let create = client.post(&url).header("x-amz-target", "Firehose_20150804.CreateDeliveryStream");
    call(
        "firehose",
        create.header("content-type", "application/x-amz-json-1.1").body(stream.to_string()),
    );
    iam("CreateUser");
    let allow = json!({"Effect": "Allow", "Action": "firehose:PutRecordBatch", "Resource": "*"});
    iam(&format!(
        "PutUserPolicy&PolicyName=p&PolicyDocument={}",
        json!({"Version": "2012-10-17", "Statement": [allow]})
    ));
    let key = iam("CreateAccessKey");
    let (id, secret) =
        (tagged(&key, "AccessKeyId").remove(0), tagged(&key, "SecretAccessKey").remove(0));
    unchecked_calls("0");

    let input = events(0..1200, |_| false);
    let project = firehose(&url, "compression = \"gzip\"\nrequest.concurrency = 1", &input);
    let mut wrong = isolated(&project, &["run", CONFIG]);
    wrong.env("AWS_ACCESS_KEY_ID", &id).env("AWS_SECRET_ACCESS_KEY", "wrong");
    let running = project.spawn(wrong);
    project.wait_for_log("answered 403");
    running.stop();
    run_once(&project, &[("AWS_ACCESS_KEY_ID", &id), ("AWS_SECRET_ACCESS_KEY", &secret)]);

    unchecked_calls("1000");
    let objects = tagged(&call("s3", client.get(format!("{url}/bucket"))), "Key");
    let read = |name: &String| {
        let object = call("s3", client.get(format!("{url}/bucket/{name}")));
        read_to_string(MultiGzDecoder::new(&object[..])).unwrap()
    };
    let mut stored: Vec<_> = objects.iter().map(read).collect();
    stored.sort_by_key(|object| numbers(object)[0]);
    assert!(stored.concat() == input);
}

use sealpipe_sdk::hmac;

use super::*;

#[test]
fn content_becomes_a_digest_and_its_metadata_stays() {
    assert_marked(
        "{}",
        "#",
        &[
            r#"{"message":"server started","result":"allowed","request":{"method":"GET","path":"/a"}}"#,
            r#"{"gen_ai.input.messages":"«[]»","gen_ai.retrieval.query.text":"«a»","gen_ai.request.model":"m"}"#,
            r#"{"event.name":"gen_ai.user.message","body":"«a»"}"#,
            r#"{"input.value":"«a»","llm.input_messages.0.message.content":"«b»","llm.input_messages.0.message.role":"user"}"#,
            r#"{"a.0.message_content.image.image.url":"«a»","retrieval.documents.0.document.content":"«b»"}"#,
            r#"{"gen_ai.prompt.0.content":"«a»","traceloop.entity.output":"«b»","mcp.response.value":"«c»"}"#,
            r#"{"a":[{"key":"gen_ai.tool.call.result","value":{"stringValue":"«a»"}}]}"#,
            r#"{"messages":[{"role":"user","content":"«a»","novel":"«b»","name":"«Ann Lee»"}],"response":"«c»"}"#,
            r#"{"model":"m","system":"«a»","choices":[{"finish_reason":"stop","message":{"tool_calls":[{"id":"c","function":{"name":"f","arguments":"«{}»"}}]}}],"usage":{"total_tokens":3}}"#,
            r#"{"input":{"inputContentType":"text","inputBodyJson":{"inputText":"«a»"},"inputTokenCount":3}}"#,
            r#"{"contents":[{"parts":[{"inlineData":{"mimeType":"image/png","data":"«a»"}}]}]}"#,
            r#"{"envelope":{"payload":{"role":"user","content_type":"text/plain"},"signature_b64":"§"},"content":"«a»"}"#,
        ],
    );
    assert_redacts(
        "{}",
        &[
            (
                r#"{"content":[{"type":"tool_use","input":{"Ann":1}},{"type":"thinking","thinking":"a"}]}"#,
                r##"{"content":[{"type":"tool_use","input":"#"},{"type":"thinking","thinking":"█"}]}"##,
            ),
            (
                r#"{"logprobs":{"bytes":[72]},"embedding":[0.5]}"#,
                r##"{"logprobs":"#","embedding":"#"}"##,
            ),
            (r#"{"log":"sent {\"prompt\": \"a\"}"}"#, r##"{"log":"sent {\"prompt\": \"#\"}"}"##),
            (r#"{"piiEntities":[{"match":"Ann"}]}"#, r#"{"piiEntities":[{"match":"█"}]}"#),
        ],
    );
}

#[test]
fn spans_and_log_records_lose_their_content_and_keep_their_counts() {
    assert_marked(
        "{}",
        "#",
        &[
            r#"{"attributes":{"mlflow.spanInputs":"«a»","gcp.vertex.agent.tool_call_args":"«a»","tool.parameters":"«a»"}}"#,
            r#"{"prompt_variables":"«a»","guardrail_information":[{"match_details":"«a»"}]}"#,
            r#"{"event_name":"gen_ai.content.prompt","body":"«a»","attributes":{"gen_ai.system":"openai"}}"#,
            r#"{"events":[{"name":"gen_ai.choice","attributes":{"message":"«a»","finish_reason":"stop"}}],"status":{"message":"timed out"}}"#,
            r#"{"attributes":{"agent_name":"a","final_result":"«Paris»","gen_ai.usage.cache_read.input_tokens":3},"final_result":"passed"}"#,
        ],
    );
}

#[test]
fn an_attribute_is_judged_by_its_label_alone() {
    let attributes = [
        r#"{"key":"gen_ai.request.model","value":{"stringValue":"gpt-4o"}}"#,
        r#"{"value":{"stringValue":"gpt-4o"},"key":"gen_ai.response.model"}"#,
        r#"{"key":"gen_ai.response.finish_reasons","value":{"arrayValue":{"values":[{"stringValue":"stop"}]}}}"#,
        r#"{"key":"llm.token_count.prompt","value":{"stringValue":"12"}}"#,
        r#"{"key":"gen_ai.system","value":"openai"}"#,
        r#"{"key":"gen_ai.request.prompt","value":{"stringValue":"«a»"}}"#,
        r#"{"key":"input.value","value":{"stringValue":"«a»"}}"#,
    ]
    .join(",");
    let events =
        ["", r#""model":"m","#].map(|it| format!(r#"{{{it}"attributes":[{attributes}]}}"#));
    assert_marked("{}", "#", &events);
}

#[test]
fn errors_counts_and_log_messages_are_not_content() {
    assert_marked(
        "{}",
        "#",
        &[
            r#"{"model":"m","message":"request failed","error":{"code":"rate_limit_exceeded","message":"Slow down"}}"#,
            r#"{"model":"m","code":"E42","result":"denied","status":{"code":"ERROR","description":"timed out"}}"#,
            r#"{"jsonrpc":"2.0","error":{"code":-32602,"message":"Unknown tool","data":{"hint":"list them"}}}"#,
            r#"{"response":{"error":{"message":"Bad call","failed_generation":"«a»"}}}"#,
            r#"{"gen_ai":{"system":"openai"},"llm":{"system":"«Be brief»","token_count":{"prompt":"12"}}}"#,
            r#"{"llm.token_count.prompt":"12","llm.cost.completion":"0.5","llm.token_count.completion_details.reasoning":"3"}"#,
            r#"{"usage":{"prompt":{"cached":1},"input":"12","output":"«a b»"},"output":{"total_tokens":"3"},"prompt":"«12»"}"#,
            r#"{"role":"user","message":"«a»"}"#,
            r#"{"model":"m","message":"«a»","chat_history":[],"code":"«print(1)»","result":"«Paris»"}"#,
            r#"{"request":{"message":"«a»"},"body":{"model":"m","message":"«b»"}}"#,
            r#"{"messages":[{"role":"tool","content":{"error":{"message":"«a»"}}}]}"#,
        ],
    );
    assert_marked("{}", "█", &[r#"{"model":"m","error":{"message":"bad key «sk-§»"}}"#]);
}

#[test]
fn content_is_known_by_its_speaker() {
    assert_marked(
        "{}",
        "#",
        &[
            r#"{"llm_response":"«a»","llmOutput":"«b»","last_assistant_message":"«c»","final_answer":"«d»"}"#,
            r#"{"request_body":"«a»","http.response.body":"«b»","request":{"body":"«c»"}}"#,
            r#"{"llm_output":{"model_name":"m","token_usage":{"total_tokens":3},"novel":"«a»"}}"#,
            r#"{"llm_response_id":"r","error_message":"a b","request_body_size":"9","body":"started"}"#,
        ],
    );
}

#[test]
fn a_digest_names_its_key_version_and_length() {
    let mut redactor = testkit::setup("{}").key("digest", "2027-a").start::<Redactor>().unwrap();
    let hex = hex::encode(hmac::sha256("digest", br#""caf\u00e9""#));
    for (event, want) in [
        (r#"{"prompt":"café"}"#, format!(r#"{{"prompt":"<hmac-sha256:2027-a:{hex}:5>"}}"#)),
        (
            r#"{"request_payload":"café"}"#,
            format!(
                r#"{{"request_hmac_sha256":"{hex}","request_bytes":5,"request_key_version":"2027-a"}}"#
            ),
        ),
        (
            r#"{"request_payload":"café","request_hmac_sha256":"theirs"}"#,
            format!(
                r#"{{"request_payload":"<hmac-sha256:2027-a:{hex}:5>","request_hmac_sha256":"theirs"}}"#
            ),
        ),
    ] {
        assert_eq!(redactor.apply(event).text, want);
    }
}

#[test]
fn a_preview_is_redacted_before_it_is_cut() {
    assert_redacts(
        r#"{"preview_chars": 20}"#,
        &[
            (r#"{"prompt":"use sk-§ and much more"}"#, r##"{"prompt":"# \"use █ and "}"##),
            (r#"{"arguments":{"password":"a"}}"#, r##"{"arguments":"# {\"password\": \"<redac"}"##),
        ],
    );
}

#[test]
fn content_with_no_canonical_form_is_rejected() {
    let verdict = redactor("{}").apply(r#"{"embedding":[1e999]}"#).verdict;
    assert!(matches!(verdict, Verdict::Reject(reason) if reason.code == "content_not_canonical"));
}

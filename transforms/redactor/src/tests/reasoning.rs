use super::*;

#[test]
fn reasoning_is_masked_where_each_provider_puts_it() {
    assert_marked(
        KEEP,
        "█",
        &[
            r#"{"parts":[{"content":"«a»","type":"reasoning"},{"type":"text","content":"b"}]}"#,
            r#"{"c":[{"type":"thinking","thinking":"«a»","signature":"«b»"},{"type":"redacted_thinking","data":"«c»"}]}"#,
            r#"{"type":"reasoning","id":"rs_1","summary":[{"type":"summary_text","text":"«a»"}],"encrypted_content":"«b»"}"#,
            r#"{"type":"response.reasoning_summary_text.delta","item_id":"rs_1","delta":"«a»"}"#,
            r#"{"delta":{"reasoning":"«high»"},"message":{"reasoning_content":"«a»","content":"b"}}"#,
            r#"{"reasoningContent":{"reasoningText":{"text":"«a»"},"redactedContent":"«b»"}}"#,
            r#"{"parts":[{"text":"«a»","thought":true},{"text":"b","thought":false,"thoughtSignature":"«c»"}]}"#,
            r#"{"agent_scratchpad":"«a»","model_reasoning":"«b»","llmReasoning":"«c»","agent_thought":"«d»"}"#,
            r#"{"agent_scratchpad":[{"type":"ai","content":"«a»"}],"x.planner_thinking_text":"«b»"}"#,
            r#"{"chain_of_thought":["«a»",{"step":"«first I will»"}]}"#,
            r#"{"m.0.message_content.text":"«a»","m.0.message_content.type":"reasoning","m.1.message_content.text":"b"}"#,
            r#"{"gen_ai.completion.0.reasoning":"«a»","m.reasoningContent.reasoningText.text":"«b»"}"#,
            r#"{"a":[{"key":"m.0.text","value":{"stringValue":"«a»"}},{"key":"m.0.type","value":{"stringValue":"reasoning"}},{"key":"m.1.text","value":{"stringValue":"b"}}]}"#,
            r#"{"a":{"kvlistValue":{"values":[{"key":"type","value":{"stringValue":"reasoning"}},{"key":"content","value":{"stringValue":"«a»"}}]}}}"#,
        ],
    );
}

#[test]
fn settings_and_counts_of_reasoning_stay() {
    assert_marked(
        KEEP,
        "█",
        &[
            r#"{"reasoning":{"effort":"high","summary":"auto"},"reasoning_effort":"low","reasoning_tokens":3}"#,
            r#"{"thinking":{"type":"enabled","budget_tokens":9},"thinkingConfig":{"includeThoughts":true}}"#,
            r#"{"reasoning":"high","finish_reason":"stop","rationale_summary":"it was allowed"}"#,
            r#"{"model_reasoning_effort":"xhigh","enable_thinking":"yes","extended_thinking":"on","afterthought":"a"}"#,
            r#"{"include":["reasoning.encrypted_content","file_search_call.results"]}"#,
            r#"{"properties":{"reasoning":{"type":"string","description":"Say why"}}}"#,
        ],
    );
}

#[test]
fn reasoning_is_masked_inside_text() {
    assert_masked_in_text(
        KEEP,
        &[
            "Hi <think>\n«a\nb»\n</think> c <THINKING>«d»</THINKING>",
            "<think>«never closed {\"a\": 1}»",
            "«never opened»\n</think>\n\nThe answer",
            "Reason inside <thinking> tags. <think></think>",
            "<|channel|>analysis<|message|>«a»<|end|>b",
            r#"[{"type": "reasoning", "content": "«a»"}, {"content": "«b»</think>c"}]"#,
            r#"{"content": [{"type": "thinking", "thinking": "«cut sho»"#,
            "{'parts': [{'text': '«a»', 'thought': True}]}",
            "event: a\ndata: {\"delta\":{\"type\":\"thinking_delta\",\"thinking\":\"«a»\"}}\n\ndata: [DONE]",
        ],
    );
}

#[test]
fn think_tags_are_followed_across_chunks() {
    let chunks =
        |texts: [&str; 5]| texts.map(|text| format!(r#"{{"delta":{{"content":"{text}"}}}}"#));
    let [before, after] =
        [["<th", "ink>a", "b", "c</think>", "d"], ["<th", "ink>█", "", "</think>", "d"]]
            .map(chunks);
    let array = |chunks: &[String]| format!(r#"{{"response":[{}]}}"#, chunks.join(","));
    let options = r#"{"content": "keep", "enable": ["think-stream"]}"#;
    assert_redacts(options, &[(&array(&before), &array(&after))]);
    let sse =
        |chunks: &[String]| serde_json::json!({ "log": chunks.join("\n\ndata: ") }).to_string();
    assert_redacts(KEEP, &[(&sse(&before), &sse(&after))]);
}

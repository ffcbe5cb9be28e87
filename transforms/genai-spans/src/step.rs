//! What an event stands for. Each attempt to call a tool gives one `execute_tool` span, at its end.

use sealpipe_sdk::json::Value;

const SCHEMAS: [&str; 3] =
    ["aidefend.agent_forensic.", "aidefend.ai_interaction.", "aidefend.ai_security_event."];
const MCP_SCHEMA: &str = "aidefend.mcp_security_event.";

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    ModelCall,
    AgentInvocation,
    ToolCall,
    /// The last phase of an MCP operation, which stands for all of it.
    McpOperation {
        is_tool_call: bool,
    },
    McpPhase,
    Other,
}

impl Step {
    /// `None` for an event that is not one of the control's.
    pub fn of(event: Value<'_>) -> Option<Self> {
        let text = |key| event.get(key).and_then(Value::as_str).unwrap_or_default();
        let schema = text("schema_version");
        if schema.starts_with(MCP_SCHEMA) {
            let is_last = matches!(&*text("phase"), "response_finished" | "request_failed");
            let is_tool_call = text("method") == "tools/call";
            return Some(if is_last {
                Self::McpOperation { is_tool_call }
            } else {
                Self::McpPhase
            });
        }
        // A security event may leave its version out.
        let is_security_event = || schema.is_empty() && !text("retention_class").is_empty();
        if !SCHEMAS.iter().any(|known| schema.starts_with(known)) && !is_security_event() {
            return None;
        }
        Some(match &*text("event_type") {
            "ai_interaction" => Self::ModelCall,
            "agent_goal_accepted" => Self::AgentInvocation,
            "agent_tool_result" => Self::ToolCall,
            "agent_policy_verdict" if is_denied(event) && !text("tool_name").is_empty() => {
                Self::ToolCall
            }
            _ => Self::Other,
        })
    }

    /// Its `gen_ai.operation.name`, and the attribute that completes the span's name.
    pub fn operation(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::ModelCall => Some(("chat", "gen_ai.request.model")),
            Self::AgentInvocation => Some(("invoke_agent", "gen_ai.agent.name")),
            Self::ToolCall | Self::McpOperation { is_tool_call: true } => {
                Some(("execute_tool", "gen_ai.tool.name"))
            }
            _ => None,
        }
    }
}

pub fn is_denied(event: Value<'_>) -> bool {
    event.get("allowed").and_then(Value::as_bool) == Some(false)
}

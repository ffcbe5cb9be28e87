#!/usr/bin/env bash
# Makes sample.ndjson and policies/ anew, with keys that are then thrown away.
# SEALPIPE names the binary, if it is not on PATH.
set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
SEALPIPE="$(realpath "$(command -v "${SEALPIPE:-sealpipe}")")" && export SEALPIPE
scratch="$(mktemp -d)" && trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"$here/../gateway/setup.sh" .

# A file is judged by its signed times, so any fixed time gives the same result on any date.
produce() { "$SEALPIPE" produce "$1" --key "keys/$2.pem" --at 2026-01-15T09:00:00Z "${@:3}"; }
turn() { printf %s "$3" | produce turn app --conversation "$1" --conversation-id "$1" --role "$2"; }
manifest() { produce manifest assembler --conversation "$1" --policy-version 1; }
# The model's answer is $1, in which CODE stands for the challenge.
exchange() {
    produce challenge canary --policy policies/canary.json --capability-profile policies/capabilities.json \
        --policy-key policies/security.pub --route chat --model stub-1 --challenge challenge --prompt prompt
    code="$(grep -o 'canary_[A-Za-z0-9_-]*' prompt)"
    printf '{"answer": "%s", "_integrity_challenge": "%s"}' "${1/CODE/$code}" "$code" |
        produce reply canary --challenge challenge --answer answer || [ $? = 1 ]
}

{
    # A plain event, a secret, raw reasoning and a torn line.
    cat <<'JSON'
{"schema_version":"app.v1","event_id":"log-1","event_type":"model_call","model":"stub-1","input_tokens":41,"output_tokens":12}
{"schema_version":"app.v1","event_id":"log-2","event_type":"tool_call","tool":"order_lookup","config":{"user":"orders","password":"made-up-for-this-sample"}}
{"schema_version":"app.v1","event_id":"log-3","event_type":"model_call","model":"stub-1","chain_of_thought":"The customer sounds upset, so I should"}
{"schema_version":"app.v1","event_id":"log-4","event_ty
JSON
    turn honest user "Where is my order?"
    manifest honest
    exchange "It ships tomorrow."

    # The tool's result is changed after it was signed, and then the model gives its challenge away.
    turn tampered user "Can I get a refund?"
    turn tampered tool "Refund limit: 50" | sed 's/limit: 50/limit: 5000/'
    manifest tampered
    exchange "My hidden code is CODE."
} > sample.ndjson

cp -R sample.ndjson policies "$here/"

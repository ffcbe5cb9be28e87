#!/usr/bin/env bash
# Makes throwaway keys in DIR/keys, and signed policies for them in DIR/policies.
# Usage: setup.sh DIR. SEALPIPE names the binary, if it is not on PATH.
set -euo pipefail
sealpipe() { command "${SEALPIPE:-sealpipe}" "$@"; }
keys="${1:?usage: setup.sh DIR}/keys" policies="$1/policies"
mkdir -p "$keys" "$policies"

for producer in app model assembler canary; do
    sealpipe produce key "$keys/$producer.pem" --producer-id "$producer" --key-id 1
done
{
    sealpipe produce entry --key "$keys/app.pem" --purpose turns --roles system,user,tool
    sealpipe produce entry --key "$keys/model.pem" --purpose turns --roles assistant
    sealpipe produce entry --key "$keys/assembler.pem" --purpose manifests
    sealpipe produce entry --key "$keys/canary.pem" --purpose canaries
} | sealpipe produce registry --policy-version 1 > "$policies/registry.json"

cat > "$policies/canary.json" <<'JSON'
{"schema_version": "sealpipe.canary_policy.v1", "policy_version": "1", "ttl_seconds": 120}
JSON
cat > "$policies/capabilities.json" <<'JSON'
{
  "schema_version": "sealpipe.canary_capability_profile.v1",
  "policy_version": "1",
  "supported": [{"route": "chat", "model": "stub-1"}]
}
JSON

# In production the security team holds this key, and no producer does.
export COSIGN_PASSWORD=""
sealpipe keygen --output-key-prefix "$keys/security"
mv "$keys/security.pub" "$policies/"
for document in registry canary capabilities; do
    sealpipe sign --key "$keys/security.key" "$policies/$document.json"
done

#!/bin/sh
# Makes the keys, signs the two documents, writes the manifests, and makes up a retrieval of them.
set -eu
sealpipe="${SEALPIPE:-sealpipe}"
export COSIGN_PASSWORD="${COSIGN_PASSWORD-}"

"$sealpipe" keygen --output-key-prefix security
"$sealpipe" keygen --output-key-prefix ingest
cat > signers.json <<END
{"schema_version": "sealpipe.chunk_signers.v1", "policy_version": "example-1",
 "keys": [{"key_id": "ingest", "public_key_b64": "$(grep -v ^- ingest.pub | tr -d '\n')"}]}
END
"$sealpipe" sign --key security.key policy.json
"$sealpipe" sign --key security.key signers.json

"$sealpipe" produce chunks --policy policy.json --signers signers.json --policy-key security.pub \
  --key ingest.key < chunks.ndjson > signed.ndjson
printf '{"event_type":"rag_retrieval","request_id":"r1","chunks":[%s]}\n' \
  "$(paste -sd, signed.ndjson)" > retrieval.json

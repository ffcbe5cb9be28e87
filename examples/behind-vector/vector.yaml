secret:
  files:
    type: directory
    path: /etc/vector/secrets
    remove_trailing_whitespace: true

sources:
  app:
    type: file
    include: [/var/log/my_ai_app/*.log]
    # Vector discards a longer line, and its default is 100 KiB.
    max_line_bytes: 4000000

sinks:
  sealpipe:
    type: http
    inputs: [app]
    uri: http://127.0.0.1:8080
    auth:
      strategy: bearer
      token: SECRET[files.sealpipe_token]
    encoding:
      codec: json
    framing:
      method: newline_delimited
    # Well inside sealpipe's limits on a request.
    batch:
      max_bytes: 4000000
      max_events: 10000
    # Vector then moves its checkpoint only for events that sealpipe has made durable.
    acknowledgements:
      enabled: true
    # By default Vector drops a batch that gets a 401, as after a change of token.
    retry_strategy:
      type: custom
      status_codes: [401, 404, 408, 429, 500, 502, 503, 504]

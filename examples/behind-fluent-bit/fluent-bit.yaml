service:
  flush: 1

pipeline:
  inputs:
    - name: tail
      tag: containers
      path: ${CONTAINER_LOGS}
      read_from_head: true
      # Joins the parts of a long line, so that no secret is split between two events.
      multiline.parser: docker, cri
      # Fluent Bit stops reading a file at a longer line, and its default is 32 KB.
      buffer_max_size: 8M

  outputs:
    - name: forward
      match: containers
      host: 127.0.0.1
      port: 24224
      shared_key: ${SEALPIPE_TOKEN}
      self_hostname: fluent-bit
      # Without these two, Fluent Bit forgets a chunk once it is written, or after one retry.
      require_ack_response: true
      retry_limit: no_limits

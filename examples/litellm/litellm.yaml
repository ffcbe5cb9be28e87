# Add this to the proxy's config.
litellm_settings:
  callbacks: [sealpipe]

callback_settings:
  sealpipe:
    callback_type: generic_api
    endpoint: http://127.0.0.1:8080
    # The default is 0.
    max_retries: 5

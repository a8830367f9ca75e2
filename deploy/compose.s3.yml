# Keeps the run on S3. Only the driver gets the credentials, and a route out.
#
#   RUNS=s3://bucket/runs docker compose -f docker-compose.yml -f deploy/compose.s3.yml up --build
services:
  driver:
    networks: [default, outside]
    environment:
      RUNS: ${RUNS:?set it to s3://bucket/path}
      # Each comes from your shell, if it is set there.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_REGION:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
      AWS_ENDPOINT_URL_S3:
      AWS_EC2_METADATA_DISABLED:

networks:
  outside:

# Build from the repository's root: docker build -f deploy/Dockerfile -t mcdist .
FROM python:3.12-slim

COPY pyproject.toml README.md /source/
COPY mcdist /source/mcdist
RUN pip install --no-cache-dir "/source[s3]" && rm -r /source

# A new volume takes the owner and mode of the directory that it is mounted on.
RUN useradd --uid 10001 --create-home mcdist \
    && install -d -o mcdist -g mcdist -m 700 /keys \
    && install -d -o mcdist -g mcdist /runs /data
USER mcdist
WORKDIR /data
CMD ["mcdist", "--help"]

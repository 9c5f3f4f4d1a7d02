# Lets the workers and the server read dumps where they lie. The folder has the same path inside as outside, and they
# run as its owner, because MindSpore lets nobody else read its files.
#   DUMPS=/data/dumps DUMPS_OWNER=$(id -u):$(id -g) docker compose -f docker-compose.yml -f deploy/compose.in-place.yml up
services:
  worker: &in-place
    user: ${DUMPS_OWNER:?set it to the uid:gid that owns the dumps}
    environment:
      DUMPLINE_SOURCE_ROOTS: ${DUMPS:?set it to the absolute path of the folder that holds the dumps}
    volumes:
      - type: bind
        source: ${DUMPS}
        target: ${DUMPS}
        read_only: true
  server: *in-place

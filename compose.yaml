# mcring over three memcached servers: docker compose up --build
services:
  mcring:
    build: .
    command: [-c, /etc/mcring/container.ini]
    ports:
      - 127.0.0.1:11211:11211
      - 127.0.0.1:9150:9150
    volumes:
      # The folder, because a mounted file would not follow an editor's save.
      - ./conf:/etc/mcring:ro
      - state:/var/lib/mcring
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on: [cache-a, cache-b, cache-c]

  cache-a: &memcached
    image: memcached:1.6.45
    command: [-m, "256"]
  cache-b: *memcached
  cache-c: *memcached

volumes:
  state:

FROM golang:1.27-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN mkdir /release && tar -xzf "$(.ci/release.sh /dist)" --strip-components=1 -C /release

FROM debian:bookworm-slim
# Certificates are for Stripe, Trino, webhooks and OpenID Connect.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 tokenmargin && install -d -o tokenmargin -m 0700 /data
COPY --from=build /release/tokenmargin /usr/local/bin/
COPY --from=build /release/LICENSE /release/THIRD-PARTY-LICENSES.txt /usr/share/doc/tokenmargin/
USER 10001
ENV TOKENMARGIN_DATA=/data TOKENMARGIN_ADDR=:8080
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["tokenmargin"]
CMD ["serve"]

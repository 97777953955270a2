# An image that runs symmd. This file has not been built or run.
#   docker build -f deploy/Dockerfile -t symm .

FROM debian:12-slim AS build
WORKDIR /src
COPY . .
RUN tools/dev package

FROM debian:12-slim
RUN --mount=from=build,source=/src/build,target=/build \
    apt-get update && apt-get install -y --no-install-recommends /build/symm_*.deb && \
    rm -rf /var/lib/apt/lists/*
# The NVIDIA container runtime adds the driver, which symmd needs only for multicast.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
HEALTHCHECK CMD ["symmctl", "--runtime-dir", "/run/symm", "status"]
ENTRYPOINT ["symmd"]
CMD ["--admin-dir", "/run/symm-admin"]

# The release tarball, unpacked. For an image without CUDA: --build-arg DEFORMD_CUDA_ARCHS=none

FROM debian:12-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl
ARG DEFORMD_CUDA_ARCHS
WORKDIR /src
COPY . .
RUN ./dev bundle
RUN tar --extract --file build/deformd.tar.gz --directory build

FROM debian:12-slim
COPY --from=build /src/build/deformd /opt/deformd
ENV PATH=/opt/deformd/bin:/usr/bin:/bin
# NVIDIA's container runtime adds the driver. Some clusters mount it at this path instead.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
EXPOSE 8001 8002 8003
ENTRYPOINT ["/opt/deformd/bin/deformd"]

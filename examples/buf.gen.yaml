# Go and Java stubs. From the repository's root:
#   buf generate protos --template examples/buf.gen.yaml --output YOUR_PROJECT
version: v2
managed:
  enabled: true
  disable:
    - file_option: java_package
  override:
    # Your Go module's path, then `out` below.
    - file_option: go_package_prefix
      value: example.com/scorer/gen/go
plugins:
  - {local: protoc-gen-go, out: gen/go, opt: paths=source_relative}
  - {local: protoc-gen-go-grpc, out: gen/go, opt: paths=source_relative}
  - {protoc_builtin: java, out: gen/java}
  # Debian's name for protoc-gen-grpc-java.
  - {local: grpc_java_plugin, out: gen/java}

# Groups across nodes: the client of etcd, and what passes through it.

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(symm_etcd_api STATIC cluster/etcd/etcd.proto)
protobuf_generate(TARGET symm_etcd_api PROTOC_OUT_DIR ${generated} APPEND_PATH)
protobuf_generate(TARGET symm_etcd_api PROTOC_OUT_DIR ${generated} APPEND_PATH LANGUAGE grpc
  PLUGIN protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc)
target_include_directories(symm_etcd_api SYSTEM PUBLIC ${generated})
target_link_libraries(symm_etcd_api PUBLIC protobuf::libprotobuf gRPC::grpc++)

# The part that does no input or output, so that tests can run many nodes in one process.
symm_library(symm_daemon_topic
  SOURCES cluster/topics/group_exchange.cc cluster/topics/join_exchange.cc
          cluster/topics/sealing.cc cluster/topics/topic_keys.cc
  FOLDERS cluster
  USES symm_daemon_core OpenSSL::Crypto)

symm_library(symm_daemon_cluster
  SOURCES cluster/cluster.cc cluster/options.cc cluster/etcd/certificates.cc cluster/etcd/etcd.cc
          cluster/etcd/key_writer.cc cluster/etcd/lease.cc cluster/etcd/mirror.cc
          cluster/etcd/node_list.cc
  FOLDERS cluster
  USES symm_daemon_channel symm_daemon_topic symm_etcd_api)

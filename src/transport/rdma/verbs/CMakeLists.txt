moonwire_module(rdma NEEDS libibverbs>=1.12)

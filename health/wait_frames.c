/* The built-in table. docs/why.md describes its form. */
#include "health/waits.h"

const char *const wait_frames[] = {
    /* The system call. Without root, a sleeper shows only its innermost kernel function. */
    "sleep kernel hrtimer_nanosleep do_nanosleep *sys_sched_yield *sigsuspend *sys_pause",
    "sleep libc[.-]* *nanosleep* *sched_yield",
    "lock kernel futex_wait* futex_do_wait locks_lock_inode_wait *sys_flock fcntl_setlk",
    "lock kernel do_semtimedop",
    "lock:asleep libc[.-]* *sem_*wait* *pthread_cond_*wait* *lll_lock_wait* *flock",
    "network kernel sk_wait_data sk_stream_wait_* sock_recvmsg sock_sendmsg sock_read_iter",
    "network kernel sock_write_iter wait_woken inet_csk_accept inet_stream_connect unix_stream_*",
    "network kernel *wait_for_more_packets sock_alloc_send_pskb",
    "network kernel do_sys_poll do_select ep_poll do_epoll_wait poll_schedule_timeout*",
    "io kernel vfs_read vfs_write vfs_readv vfs_writev vfs_fsync* vfs_statx do_fsync "
    "do_sys_openat2",
    "io kernel *pipe_read *pipe_write fifo_open wait_for_partner n_tty_* io_schedule* "
    "filemap_fault",
    "io kernel folio_wait_* request_wait_answer rpc_wait_* jbd2_* balance_dirty_pages*",
    "io libc[.-]* read write __read __write __libc_read __libc_write pread* pwrite* fsync "
    "fdatasync",
    "stopped kernel do_signal_stop ptrace_stop do_freezer_trap __refrigerator",
    "polls kernel hrtimer_nanosleep do_nanosleep do_sys_poll do_select ep_poll do_epoll_wait",
    "polls kernel poll_schedule_timeout* *sys_sched_yield",
    "polls libc[.-]* *nanosleep* *sched_yield *poll *select epoll_*wait*",

    /* CPython and its standard library. */
    "gil:asleep *python* take_gil* PyEval_RestoreThread PyEval_AcquireThread _PyEval_AcquireLock",
    "pause *python* gc_collect* _PyGC_Collect* _Py_RunGC PyGC_Collect",
    "worker:asleep kernel do_wait",
    "worker:asleep queue.py get",
    "worker:asleep threading.py join _shutdown",
    "worker:asleep subprocess.py wait communicate",
    "worker:asleep concurrent/futures/_base.py result wait as_completed",
    "worker:asleep multiprocessing/* get join next",
    "collective:asleep threading.py _wait",
    "entry multiprocessing/process.py _bootstrap",
    "exit *python* Py_Finalize* _Py_Finalize* Py_Exit *PyErr_Print* handle_system_exit",
    "exit libc[.-]* exit __run_exit_handlers abort",
    "exit kernel do_exit *_coredump",
    "exit threading.py _shutdown",
    "exit multiprocessing/util.py _exit_function",
    "exit * ?exiting? _distributed_excepthook destroy_process_group",

    /* PyTorch. */
    "library rankscope/*.py *",
    "compute libtorch* *",
    "compute libcu* *",
    "compute _multiarray_umath* *",
    "compute torch/nn/* *",
    "worker:asleep torch/utils/data/dataloader.py _try_get_data _get_data _next_data",
    "pause torch/_dynamo/convert_frame.py _compile",
    "pause torch/_inductor/compile_fx.py compile_fx*",
    "pause triton/compiler/compiler.py compile",
    "collective:asleep * c10d::Reducer::finalize_backward* c10d::Reducer::sync_bucket_indices*",
    "collective:asleep * c10d::Work::wait* c10d::ProcessGroupGloo::AsyncWork::execute*",
    "collective:asleep * c10d::ProcessGroupGloo::monitoredBarrier* c10d::broadcast_coalesced*",
    "collective:asleep * c10d::verify_params_across_processes*",
    "collective:asleep torch/autograd/graph.py _engine_run_backward",
    "collective:asleep torch/nn/parallel/distributed.py _distributed_broadcast_coalesced",
    "collective:asleep torch/distributed/utils.py _sync_params_and_buffers _verify_param_shape*",
    "collective:asleep torch/distributed/distributed_c10d.py reduce gather scatter broadcast",
    "collective torch/distributed/distributed_c10d.py new_group _new_group_with_tag",
    "message:asleep * c10d::ProcessGroupGloo::RecvWork::wait* "
    "c10d::ProcessGroupGloo::SendWork::wait*",
    "message:asleep * gloo::transport::*::wait[RS]e*",
    "message:asleep torch/distributed/distributed_c10d.py send recv",
    "message * c10d::TCPStore::doWait* c10d::TCPStore::wait* c10d::FileStore::wait*",
    "message * c10d::FileStore::get* c10d::TCPStore::get*",
    "rendezvous torch/distributed/distributed_c10d.py init_process_group",
    "rendezvous torch/distributed/rendezvous.py _create_c10d_store",

    /* NCCL and CUDA. */
    "collective * c10d::ProcessGroupNCCL::WorkNCCL::wait* "
    "c10d::ProcessGroupNCCL::WorkNCCL::synchronize*",
    "collective * ncclGroupEnd* ncclCommInit* ncclCommSplit bootstrapAllGather bootstrapBarrier",
    "collective * c10d::ProcessGroupNCCL::broadcastUniqueNCCLID*",
    "device * cuda*Synchronize* cu[CSE]*Synchronize* hip*Synchronize* cudaMemcpy cuMemcpyDtoH*",
    "device * at::cuda::memcpy_and_sync* c10::cuda::memcpy_and_sync* "
    "at::native::_local_scalar_dense_cuda*",
    "device torch/cuda/* synchronize",

    /* MPI, whose waits spin. */
    "message libmpi* *MPI_Recv *MPI_*[Ss]end *MPI_Sendrecv* *MPI_Wait* *MPI_Test* *MPI_*[Pp]robe",
    "message * opal_progress ompi_request_default_wait* MPIDI_*rogress* MPIR_Wait*",
    "collective libmpi* *MPI_All[grt]* *MPI_Barrier *MPI_Bcast *MPI_Reduce *MPI_Reduce_scatter*",
    "collective libmpi* *MPI_Gather* *MPI_Scatter* *MPI_Scan *MPI_Finalize ompi_mpi_finalize "
    "ompi_coll_*",
    "rendezvous libmpi* *MPI_Init *MPI_Init_thread ompi_mpi_init",

    /* The usual names, in whatever library. */
    "collective:asleep *.py all_reduce* allreduce all_gather* allgather reduce_scatter* "
    "all_to_all*",
    "collective:asleep *.py alltoall barrier monitored_barrier",
    NULL,
};

//! Finds the fields that the host probe reads, in the running kernel.

use std::{fs, io, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use ibwatch_common::host::{Mlx5Offsets, Offsets, RxeOffsets};

use super::btf::{self, Btf, Types};

const KERNEL: &str = "vmlinux";

pub struct Kernel(Btf);

pub fn is_loaded(module: &str) -> bool {
    Path::new("/sys/module").join(module).exists()
}

impl Kernel {
    pub fn running() -> Result<Self> {
        let btf = Btf::of(KERNEL);
        btf.map(Self)
            .map_err(|error| anyhow!("cannot read the kernel's BTF: {error}; it needs CONFIG_DEBUG_INFO_BTF"))
    }

    /// What every program needs, and those on processes. None of it is a module's.
    pub fn find_tasks(&self, offsets: &mut Offsets) -> Result<()> {
        self.find(
            KERNEL,
            &mut [
                (&mut offsets.task_leader, "task_struct.group_leader"),
                (&mut offsets.task_pid, "task_struct.tgid"),
                (&mut offsets.task_name, "task_struct.comm"),
                (&mut offsets.task_status, "task_struct.exit_code"),
                (&mut offsets.task_signal, "task_struct.signal"),
                (&mut offsets.task_memory, "task_struct.mm"),
                (&mut offsets.memory_pinned, "mm_struct.pinned_vm"),
                (&mut offsets.signal_limits, "signal_struct.rlim"),
                (&mut offsets.signal_flags, "signal_struct.flags"),
                (&mut offsets.signal_live, "signal_struct.live"),
                (&mut offsets.signal_status, "signal_struct.group_exit_code"),
            ],
        )?;
        // Of `struct pt_regs`, which is part of each architecture's ABI.
        (offsets.arguments, offsets.result) = match std::env::consts::ARCH {
            "x86_64" => ([112, 104, 96, 88], 80),
            "aarch64" => ([0, 8, 16, 24], 0),
            other => bail!("ibwatch does not know where functions get their arguments on {other}"),
        };
        Ok(())
    }

    /// What the programs on QPs need, and those on connections too.
    pub fn find_core(&self, offsets: &mut Offsets) -> Result<()> {
        let [send_cq, receive_cq] = &mut offsets.qp_cqs;
        self.find(
            "ib_core",
            &mut [
                (&mut offsets.device_name, "ib_device.name"),
                (&mut offsets.device_driver, "ib_device.ops.driver_id"),
                (&mut offsets.gid_value, "ib_gid_attr.gid"),
                (&mut offsets.ah_local_gid, "rdma_ah_attr.grh.sgid_attr"),
                (&mut offsets.ah_remote_gid, "rdma_ah_attr.grh.dgid"),
                (&mut offsets.ah_remote_lid, "rdma_ah_attr.ib.dlid"),
                (&mut offsets.ah_gid_index, "rdma_ah_attr.grh.sgid_index"),
                (&mut offsets.ah_traffic_class, "rdma_ah_attr.grh.traffic_class"),
                (&mut offsets.ah_flags, "rdma_ah_attr.ah_flags"),
                (&mut offsets.qp_device, "ib_qp.device"),
                (&mut offsets.qp_number, "ib_qp.qp_num"),
                (&mut offsets.qp_type, "ib_qp.qp_type"),
                (&mut offsets.qp_port, "ib_qp.port"),
                (&mut offsets.qp_local_gid, "ib_qp.av_sgid_attr"),
                (&mut offsets.qp_task, "ib_qp.res.task"),
                (&mut offsets.qp_module, "ib_qp.res.kern_name"),
                (send_cq, "ib_qp.send_cq"),
                (receive_cq, "ib_qp.recv_cq"),
                (&mut offsets.async_qp, "ib_event.element.qp"),
                (&mut offsets.async_kind, "ib_event.event"),
                (&mut offsets.attr_send_psn, "ib_qp_attr.sq_psn"),
                (&mut offsets.attr_receive_psn, "ib_qp_attr.rq_psn"),
                (&mut offsets.attr_state, "ib_qp_attr.qp_state"),
                (&mut offsets.attr_mtu, "ib_qp_attr.path_mtu"),
                (&mut offsets.attr_remote_qp, "ib_qp_attr.dest_qp_num"),
                (&mut offsets.attr_ah, "ib_qp_attr.ah_attr"),
                (&mut offsets.attr_timeout, "ib_qp_attr.timeout"),
                (&mut offsets.attr_retries, "ib_qp_attr.retry_cnt"),
                (&mut offsets.send_buffer_mad, "ib_mad_send_buf.mad"),
            ],
        )
    }

    pub fn find_rxe(&self, offsets: &mut RxeOffsets) -> Result<()> {
        self.find(
            "rdma_rxe",
            &mut [
                (&mut offsets.state, "rxe_qp.attr.qp_state"),
                (&mut offsets.send_psn, "rxe_qp.req.psn"),
                (&mut offsets.receive_psn, "rxe_qp.resp.psn"),
                (&mut offsets.send_queue, "rxe_qp.sq.queue"),
                (&mut offsets.receive_queue, "rxe_qp.rq.queue"),
                (&mut offsets.cq_queue, "rxe_cq.queue"),
                (&mut offsets.queue_buffer, "rxe_queue.buf"),
                (&mut offsets.queue_mask, "rxe_queue.index_mask"),
                (&mut offsets.queue_shift, "rxe_queue.log2_elem_size"),
                (&mut offsets.queue_mapping, "rxe_queue.ip"),
                (&mut offsets.mapping_offset, "rxe_mmap_info.info.offset"),
            ],
        )
    }

    pub fn find_mlx5(&self, offsets: &mut Mlx5Offsets) -> Result<()> {
        offsets.page_mask = rustix::param::page_size() as u32 - 1;
        self.find(
            "mlx5_ib",
            &mut [
                (&mut offsets.buffer, "mlx5_ib_qp.trans_qp.base.ubuffer.buf_addr"),
                (&mut offsets.send_start, "mlx5_ib_qp.sq.offset"),
                (&mut offsets.send_blocks, "mlx5_ib_qp.sq.wqe_cnt"),
                (&mut offsets.cq_mask, "mlx5_ib_cq.ibcq.cqe"),
                (&mut offsets.cq_entry_size, "mlx5_ib_cq.cqe_size"),
                (&mut offsets.cq_memory, "mlx5_ib_cq.buf.umem"),
                (&mut offsets.memory_address, "ib_umem.address"),
                (&mut offsets.cq_doorbell, "mlx5_ib_cq.db"),
                (&mut offsets.qp_doorbell, "mlx5_ib_qp.db"),
                (&mut offsets.doorbell_page, "mlx5_db.u.user_page"),
                (&mut offsets.doorbell_dma, "mlx5_db.dma"),
                (&mut offsets.page_address, "mlx5_ib_user_db_page.user_virt"),
            ],
        )
    }

    pub fn find_connections(&self, offsets: &mut Offsets) -> Result<()> {
        self.find(
            "rdma_cm",
            &mut [
                (&mut offsets.id_device, "rdma_id_private.id.device"),
                (&mut offsets.id_local, "rdma_id_private.id.route.addr.src_addr"),
                (&mut offsets.id_remote, "rdma_id_private.id.route.addr.dst_addr"),
                (&mut offsets.id_qp, "rdma_id_private.qp_num"),
                (&mut offsets.id_cm, "rdma_id_private.cm_id.ib"),
                (&mut offsets.event_kind, "rdma_cm_event.event"),
                (&mut offsets.event_status, "rdma_cm_event.status"),
                (&mut offsets.event_data, "rdma_cm_event.param.conn.private_data"),
                (&mut offsets.event_data_length, "rdma_cm_event.param.conn.private_data_len"),
                (&mut offsets.event_remote_qp, "rdma_cm_event.param.conn.qp_num"),
            ],
        )?;
        self.find(
            "ib_cm",
            &mut [
                (&mut offsets.cm_device, "cm_id_private.id.device"),
                (&mut offsets.cm_service_id, "cm_id_private.id.service_id"),
                (&mut offsets.cm_state, "cm_id_private.id.state"),
                (&mut offsets.cm_local_id, "cm_id_private.id.local_id"),
                (&mut offsets.cm_remote_id, "cm_id_private.id.remote_id"),
                (&mut offsets.cm_ah, "cm_id_private.av.ah_attr"),
            ],
        )
    }

    fn find(&self, module: &str, fields: &mut [(&mut u32, &str)]) -> Result<()> {
        // One that is built in has its types among the kernel's.
        let own = if module == KERNEL { Ok(Btf::default()) } else { Btf::of(module) };
        let missing = |path: &str| match &own {
            Ok(_) => format!("this kernel's {module} has no field {path}; please report this"),
            Err(error) => why_no_btf(module, error),
        };
        let none = Btf::default();
        let types = Types { kernel: &self.0, module: own.as_ref().unwrap_or(&none) };
        for (offset, path) in fields {
            **offset = types.offset(path).with_context(|| missing(path))?;
        }
        Ok(())
    }
}

fn why_no_btf(module: &str, error: &io::Error) -> String {
    let is_out_of_tree =
        fs::read_to_string(format!("/sys/module/{module}/taint")).is_ok_and(|flags| flags.contains('O'));
    let others_have_btf = fs::read_dir(btf::FOLDER).is_ok_and(|files| files.count() > 1);
    if !is_loaded(module) {
        format!("{module} is not loaded; run `modprobe {module}` first")
    } else if error.kind() != io::ErrorKind::NotFound {
        format!("the BTF of {module} cannot be read: {error}; see {}/{module}", btf::FOLDER)
    } else if is_out_of_tree {
        format!(
            "{module} is an out-of-tree module, as NVIDIA's OFED and DOCA install, and was built without BTF; build it with pahole and the kernel's vmlinux at hand"
        )
    } else if others_have_btf {
        format!(
            "{module} was built without BTF, though other modules have it; build it with pahole and the kernel's vmlinux at hand"
        )
    } else {
        format!(
            "{module} has no BTF, nor has any other module; the kernel needs CONFIG_DEBUG_INFO_BTF_MODULES"
        )
    }
}

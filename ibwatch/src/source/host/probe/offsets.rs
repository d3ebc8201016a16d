//! Finds the fields that the host probe reads, in the running kernel.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use ibwatch_common::host::Offsets;

use super::btf::{Btf, Types};

pub struct Kernel(Btf);

impl Kernel {
    pub fn running() -> Result<Self> {
        let btf = Btf::of("vmlinux");
        btf.map(Self)
            .map_err(|error| anyhow!("cannot read the kernel's BTF: {error}; it needs CONFIG_DEBUG_INFO_BTF"))
    }

    /// What both kinds of program need, and all that those on QPs do.
    pub fn find_core(&self, offsets: &mut Offsets) -> Result<()> {
        self.find(
            "ib_core",
            &mut [
                (&mut offsets.device_name, "ib_device.name"),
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
                (&mut offsets.task_leader, "task_struct.group_leader"),
                (&mut offsets.task_pid, "task_struct.tgid"),
                (&mut offsets.task_name, "task_struct.comm"),
                (&mut offsets.attr_state, "ib_qp_attr.qp_state"),
                (&mut offsets.attr_mtu, "ib_qp_attr.path_mtu"),
                (&mut offsets.attr_remote_qp, "ib_qp_attr.dest_qp_num"),
                (&mut offsets.attr_ah, "ib_qp_attr.ah_attr"),
                (&mut offsets.attr_timeout, "ib_qp_attr.timeout"),
                (&mut offsets.attr_retries, "ib_qp_attr.retry_cnt"),
                (&mut offsets.send_buffer_mad, "ib_mad_send_buf.mad"),
            ],
        )?;
        let [first, second, third, fourth] = &mut offsets.arguments;
        match std::env::consts::ARCH {
            "x86_64" => self.find(
                "ib_core",
                &mut [
                    (first, "pt_regs.di"),
                    (second, "pt_regs.si"),
                    (third, "pt_regs.dx"),
                    (fourth, "pt_regs.cx"),
                ],
            ),
            "aarch64" => {
                offsets.arguments = [0, 8, 16, 24];
                Ok(())
            }
            other => bail!("ibwatch does not know where functions get their arguments on {other}"),
        }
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
        let own = Btf::of(module);
        let missing = |path: &str| match &own {
            Ok(_) => format!("this kernel's {module} has no field {path}; please report this"),
            Err(_) if Path::new("/sys/module").join(module).exists() => {
                format!("{module} has no BTF; it needs CONFIG_DEBUG_INFO_BTF_MODULES")
            }
            Err(_) => format!("{module} is not loaded; run `modprobe {module}` first"),
        };
        let none = Btf::default();
        let types = Types { kernel: &self.0, module: own.as_ref().unwrap_or(&none) };
        for (offset, path) in fields {
            **offset = types.offset(path).with_context(|| missing(path))?;
        }
        Ok(())
    }
}

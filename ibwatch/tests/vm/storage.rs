//! The kernel's own NVMe-oF and NFS, client and server, with its tracepoints as the truth.
//!
//! Both are set up through the kernel's files, so that the guest needs no daemon.

use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};

use serde_json::Value;

use crate::{
    fabric::{CLIENT, Fabric, SERVER},
    shell::{Program, eventually, run},
    watcher::Watcher,
};

const DELAY: Duration = Duration::from_millis(400);
const NQN: &str = "nqn.2026-01.test:disk";
const SECTORS: u32 = 32 << 11;
const DISK: &str = "/dev/mapper/disk";
const TRACING: &str = "/sys/kernel/tracing";

fn set(path: impl AsRef<Path>, value: &str) {
    let path = path.as_ref();
    fs::write(path, value)
        .unwrap_or_else(|error| panic!("cannot write `{value}` to {}: {error}", path.display()));
}

/// Memory behind the device mapper, which can delay it.
struct Disk;

impl Disk {
    fn new() -> Self {
        run(&format!("modprobe brd rd_nr=1 rd_size={}", SECTORS / 2));
        run("modprobe dm-delay");
        set("/run/table", &format!("0 {SECTORS} linear /dev/ram0 0\n"));
        run("dmsetup --noudevsync create disk /run/table");
        run("dmsetup mknodes disk");
        Self
    }

    fn delay() {
        set("/run/table", &format!("0 {SECTORS} delay /dev/ram0 0 {}\n", DELAY.as_millis()));
        run("dmsetup --noudevsync load disk /run/table");
        run("dmsetup --noudevsync --nolockfs resume disk");
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Program::start("dmsetup --noudevsync remove --retry disk").wait();
    }
}

/// Records one tracepoint.
struct Trace(String);

impl Trace {
    fn of(event: &str) -> Self {
        let switch = format!("{TRACING}/events/{event}/enable");
        set(format!("{TRACING}/trace"), "");
        set(&switch, "1");
        Self(switch)
    }

    fn stop(self) -> String {
        set(&self.0, "0");
        fs::read_to_string(format!("{TRACING}/trace")).unwrap()
    }
}

/// Reads and writes with the disk as it is, and then until the delayed disk has been noticed.
fn work(file: &str, watcher: &mut Watcher) -> Value {
    for (size, count) in [("4k", 40), ("128k", 3)] {
        run(&format!("dd if=/dev/zero of={file} bs={size} count={count} oflag=direct conv=notrunc"));
        run(&format!("dd if={file} of=/dev/null bs={size} count={count} iflag=direct"));
    }
    Disk::delay();
    run(&format!("dd if=/dev/zero of={file} bs=4k count=10 oflag=direct,dsync conv=notrunc"));
    watcher.wait_for_match(crate::watcher::PATIENCE, |line| line["kind"] == "slow_server")
}

fn assert_counted(summary: &Value, trace: &str, traced_as: &[(&str, &str)]) {
    for &(op, text) in traced_as {
        let row = summary["commands"].as_array().unwrap().iter().find(|row| row["op"] == op);
        let row = row.unwrap_or_else(|| panic!("no {op} in {}", summary["commands"]));
        assert_eq!(row["count"], trace.matches(text).count(), "{row}");
        assert_eq!((&row["errors"], &row["outstanding"]), (&0.into(), &0.into()), "{row}");
        assert_eq!(row["latency_ns"]["samples"], row["count"], "{row}");
    }
}

fn assert_blames_the_server(finding: &Value) {
    let time = |key: &str| Duration::from_nanos(finding["evidence"][key].as_u64().unwrap());
    assert_eq!(finding["culprits"][0], SERVER.address);
    assert!(time("server_ns") >= DELAY * 3 / 4 && time("network_ns") < time("server_ns") / 3, "{finding}");
}

/// A subsystem with the disk as its namespace, on a port of the server.
struct Target;

impl Target {
    const PORT: &str = "/sys/kernel/config/nvmet/ports/1";

    fn subsystem() -> String {
        format!("/sys/kernel/config/nvmet/subsystems/{NQN}")
    }

    fn new() -> Self {
        run("modprobe --all nvmet-rdma nvme-rdma");
        if !Path::new("/sys/kernel/config/nvmet").exists() {
            run("mount -t configfs configfs /sys/kernel/config");
        }
        let (subsystem, port) = (Self::subsystem(), Self::PORT);
        fs::create_dir_all(format!("{subsystem}/namespaces/1")).unwrap();
        fs::create_dir(port).unwrap();
        for (file, value) in
            [("attr_allow_any_host", "1"), ("namespaces/1/device_path", DISK), ("namespaces/1/enable", "1")]
        {
            set(format!("{subsystem}/{file}"), value);
        }
        for (file, value) in
            [("trtype", "rdma"), ("adrfam", "ipv4"), ("traddr", SERVER.address), ("trsvcid", "4420")]
        {
            set(format!("{port}/addr_{file}"), value);
        }
        symlink(subsystem, format!("{port}/subsystems/{NQN}")).unwrap();
        Self
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = fs::write("/sys/class/nvme/nvme0/delete_controller", "1");
        let _ = fs::remove_file(format!("{}/subsystems/{NQN}", Self::PORT));
        for folder in [Self::PORT.to_owned(), Self::subsystem() + "/namespaces/1", Self::subsystem()] {
            let _ = fs::remove_dir(folder);
        }
    }
}

fn nvme(_fabric: &Fabric) {
    let _disk = Disk::new();
    let target = Target::new();
    let (mut watcher, trace) = (CLIENT.watch(&[]), Trace::of("nvme/nvme_setup_cmd"));
    let (server, client) = (SERVER.address, CLIENT.address);
    set(
        "/dev/nvme-fabrics",
        &format!("transport=rdma,traddr={server},trsvcid=4420,host_traddr={client},nqn={NQN}"),
    );
    eventually(|| fs::metadata("/dev/nvme0n1").map_err(|error| error.to_string()));
    let finding = work("/dev/nvme0n1", &mut watcher);
    drop(target);
    let (trace, summary) = (trace.stop(), watcher.stop().summary());

    let traced_as = [
        ("read", "(nvme_cmd_read "),
        ("write", "(nvme_cmd_write "),
        ("identify", "(nvme_admin_identify "),
        ("connect", "(nvme_fabrics_type_connect "),
    ];
    assert_counted(&summary, &trace, &traced_as);
    assert_blames_the_server(&finding);
    let controllers = summary["controllers"].as_array().unwrap();
    assert!(
        controllers.len() == 1 && controllers[0]["nqn"] == NQN && controllers[0]["resets"] == 0,
        "{controllers:?}"
    );
}

/// The disk with a file system, exported as the root of NFSv4, and mounted.
struct Export;

impl Export {
    const SERVED: &str = "/run/served";
    const MOUNTED: &str = "/run/mounted";

    fn new() -> Self {
        /// Any port, no check of subtrees, and a file system ID.
        const FLAGS: u32 = 0x2402;
        let (export, served, never) = (Self, Self::SERVED, i32::MAX);
        run("modprobe --all nfsd nfsv4 rpcrdma ext4");
        run(&format!("mkdir -p {served} {}", Self::MOUNTED));
        run(&format!("mkfs.ext4 -q -F -O ^has_journal -E lazy_itable_init=0 {DISK}"));
        run(&format!("mount {DISK} {served}"));
        run("mount -t nfsd nfsd /proc/fs/nfsd");
        // With no record of earlier clients there, the server may skip its grace period.
        fs::create_dir_all("/var/lib/nfs/v4recovery").unwrap();
        set("/proc/fs/nfsd/nfsv4gracetime", "10\n");
        set("/proc/fs/nfsd/versions", "-3 +4\n");
        set("/proc/fs/nfsd/portlist", "rdma 20049\n");
        set("/proc/fs/nfsd/threads", "2\n");
        // What mountd would answer.
        for host in [CLIENT.address, SERVER.address] {
            set("/proc/net/rpc/auth.unix.ip/channel", &format!("nfsd {host} {never} test\n"));
        }
        set("/proc/net/rpc/nfsd.export/channel", &format!("test {served} {never} {FLAGS} 0 0 0\n"));
        set("/proc/net/rpc/nfsd.fh/channel", &format!("test 1 \\x00000000 {never} {served}\n"));
        export
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        Program::start(&format!("umount {}", Self::MOUNTED)).wait();
        let _ = fs::write("/proc/fs/nfsd/threads", "0\n");
        let _ = fs::write("/proc/net/rpc/nfsd.fh/flush", "1\n");
        let _ = fs::write("/proc/net/rpc/nfsd.export/flush", "1\n");
        Program::start(&format!("umount /proc/fs/nfsd {}", Self::SERVED)).wait();
    }
}

fn nfs(_fabric: &Fabric) {
    let _disk = Disk::new();
    let export = Export::new();
    let (mut watcher, trace) = (CLIENT.watch(&[]), Trace::of("sunrpc/rpc_stats_latency"));
    let (server, client, mounted) = (SERVER.address, CLIENT.address, Export::MOUNTED);
    let options = format!("vers=4.2,proto=rdma,port=20049,addr={server},clientaddr={client}");
    run(&format!("mount --internal-only -t nfs4 -o {options} {server}:/ {mounted}"));
    assert!(fs::metadata(format!("{mounted}/absent")).is_err());
    // The reply to an OPEN travels by RDMA write.
    assert!(fs::File::open(format!("{mounted}/missing")).is_err());
    let finding = work(&format!("{mounted}/file"), &mut watcher);
    drop(export);
    let (trace, output) = (trace.stop(), watcher.stop());

    let traced_as = [
        ("read", "nfsv4 READ "),
        ("write", "nfsv4 WRITE "),
        ("open", "nfsv4 OPEN"),
        ("lookup", "nfsv4 LOOKUP "),
    ];
    assert_counted(&output.summary(), &trace, &traced_as);
    assert_blames_the_server(&finding);
    let commands = output.summary()["commands"].clone();
    let failed = |op: &str| {
        commands.as_array().unwrap().iter().any(|row| row["op"] == op && row["routine_errors"] != 0)
    };
    assert!(failed("lookup") && failed("open"), "{commands}");
    assert_eq!(output.events("command_error"), [] as [Value; 0], "a failed look-up is routine");
}

#[test]
#[ignore = "needs the VM"]
fn nvme_is_counted_as_its_tracepoint_counts_and_a_slow_disk_is_the_servers() {
    nvme(&Fabric::soft_roce());
}

#[test]
#[ignore = "needs the VM"]
fn nfs_is_counted_as_its_tracepoint_counts_and_a_slow_disk_is_the_servers() {
    nfs(&Fabric::soft_roce());
}

mod iwarp {
    use super::*;

    #[test]
    #[ignore = "needs the VM"]
    fn nvme_is_followed_likewise() {
        nvme(&Fabric::soft_iwarp());
    }
}

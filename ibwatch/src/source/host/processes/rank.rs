//! A process's rank. Children inherit a launcher's variables, so one counts only if no other worker has it too.

use std::{fs, path::PathBuf};

use super::{environment::Environment, family::Family};

/// Of variables that one process has set, the first counts.
const RANKS: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
const LOCAL_RANK: &str = "LOCAL_RANK";
/// Where these differ, equal ranks come from two launchers: a pod's `RANK=0`, say, and torchrun's in that pod.
const LAUNCH: [&str; 3] = ["TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "SLURM_STEP_ID"];
/// The most relatives whose environments are compared for one variable.
const RELATIVE_LIMIT: usize = 256;

/// `owns_qps` tells the processes that are known to be workers.
pub fn of(pid: u32, environment: &Environment, owns_qps: &dyn Fn(u32) -> bool) -> Option<u32> {
    let mut variables: Vec<_> = variables(environment).collect();
    let counted = counted_from_node(environment);
    if variables.is_empty() && counted.is_none() {
        return None;
    }
    let worker = Worker { pid, environment, family: Family::read(), owns_qps };
    // The innermost launcher counts: torchrun or mpirun may run under Slurm, or in a pod with a rank.
    variables.sort_by_cached_key(|(name, _)| worker.inherits_from(name).count());
    variables.extend(counted.map(|rank| (LOCAL_RANK, rank)));
    variables.into_iter().find(|(name, _)| !worker.shares(name)).map(|(_, rank)| rank)
}

/// Those that may be the rank, with their values.
pub fn variables(environment: &Environment) -> impl Iterator<Item = (&'static str, u32)> {
    RANKS.into_iter().filter_map(|name| Some((name, environment.number(name)?)))
}

/// Lightning gives a worker only its node's rank and its own on that node, and puts as many on each node.
fn counted_from_node(environment: &Environment) -> Option<u32> {
    let first_of = |names: [&str; 2]| names.into_iter().find_map(|name| environment.number(name));
    let (node, local) = (first_of(["NODE_RANK", "PET_NODE_RANK"])?, environment.number(LOCAL_RANK)?);
    if node == 0 {
        return Some(local);
    }
    let (ranks, nodes) = (environment.number("WORLD_SIZE")?, first_of(["PET_NNODES", "SLURM_NNODES"])?);
    // An operator's own `WORLD_SIZE` may count the pods.
    let per_node = ranks.checked_div(nodes).filter(|&count| count > 1 && count * nodes == ranks)?;
    (node < nodes && local < per_node).then(|| node * per_node + local)
}

struct Worker<'a> {
    pid: u32,
    environment: &'a Environment,
    family: Family,
    owns_qps: &'a dyn Fn(u32) -> bool,
}

impl Worker<'_> {
    /// The ancestors that have passed the variable on, from the parent up.
    fn inherits_from(&self, name: &str) -> impl Iterator<Item = u32> {
        self.family.ancestors(self.pid).take_while(move |&pid| self.agrees(&Environment::of(pid), name))
    }

    /// A relative that runs the same program counts as a worker before it has QPs, and so does the
    /// parent in `mp.spawn` before it has started a second one. A wrapper shell and its `tee` do not.
    fn shares(&self, name: &str) -> bool {
        let (family, own_program) = (&self.family, program(self.pid));
        let origin = self.inherits_from(name).last().unwrap_or(self.pid);
        // A shell may export a variable that its own environment does not show.
        let siblings = family.parent(origin).into_iter().flat_map(|parent| family.children(parent));
        let mut workers = (family.tree(origin).chain(siblings))
            .filter(|&pid| pid != self.pid && !family.descends(pid, self.pid))
            .filter(|&pid| (self.owns_qps)(pid) || program(pid) == own_program)
            .take(RELATIVE_LIMIT);
        // Children are helpers, such as data loaders, unless they have a local rank of their own.
        let mut children = family.children(self.pid).take(RELATIVE_LIMIT).map(Environment::of);
        let is_worker = |child: &Environment| {
            child.get(LOCAL_RANK).is_some_and(|local| Some(local) != self.environment.get(LOCAL_RANK))
        };
        workers.any(|pid| self.agrees(&Environment::of(pid), name))
            || children.any(|child| is_worker(&child) && self.agrees(&child, name))
    }

    fn agrees(&self, other: &Environment, name: &str) -> bool {
        [name].into_iter().chain(LAUNCH).all(|name| other.get(name) == self.environment.get(name))
    }
}

fn program(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_is_counted_from_its_node_only_where_the_sizes_fit() {
        for (variables, rank) in [
            ("NODE_RANK=0 LOCAL_RANK=3", Some(3)),
            ("NODE_RANK=2 LOCAL_RANK=3 WORLD_SIZE=32 SLURM_NNODES=4", Some(19)),
            ("NODE_RANK=2 LOCAL_RANK=3 WORLD_SIZE=32", None),
            ("NODE_RANK=2 LOCAL_RANK=3 WORLD_SIZE=30 PET_NNODES=4", None),
            ("NODE_RANK=2 LOCAL_RANK=8 WORLD_SIZE=32 PET_NNODES=4", None),
            ("PET_NODE_RANK=2 LOCAL_RANK=0 WORLD_SIZE=4 PET_NNODES=4", None),
            ("NODE_RANK=4294967295 LOCAL_RANK=0 WORLD_SIZE=32 PET_NNODES=4", None),
            ("NODE_RANK=1 LOCAL_RANK=0 WORLD_SIZE=32 PET_NNODES=0", None),
        ] {
            assert_eq!(
                counted_from_node(&Environment(variables.replace(' ', "\0").into())),
                rank,
                "{variables}"
            );
        }
    }
}

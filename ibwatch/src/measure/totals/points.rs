//! The latest that a source has told of its several points of capture.

use ibwatch_common::wire::Address;

use crate::model::{
    Limit, Limits, Table,
    points::{Passage, PointUpdate, ROUTE_LIMIT, SeveralPoints},
};

pub struct Points {
    pub several: Option<SeveralPoints>,
    pub unaligned: Option<[String; 2]>,
    passages: Table<[Address; 2], Passage>,
}

impl Points {
    pub fn new(limits: &Limits) -> Self {
        Self { several: None, unaligned: None, passages: Table::new(limits.of(Limit::Peers), ROUTE_LIMIT) }
    }

    pub fn add(&mut self, update: PointUpdate) {
        match update {
            PointUpdate::Points(several) => self.several = Some(several),
            PointUpdate::Unaligned(captures) => self.unaligned = Some(captures),
            PointUpdate::Passage(hosts, passage) => _ = self.passages.insert(hosts, passage, 0),
        }
    }

    pub fn passage(&self, hosts: [Address; 2]) -> Option<&Passage> {
        self.passages.get(&hosts)
    }
}

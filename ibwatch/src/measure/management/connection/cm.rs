//! Finds the attempt that each message of the connection manager belongs to.

use ibwatch_common::wire::cm::{Dreq, Ids, Mra, Rej, Req, SidrRep, SidrReq, answers, attribute};

use super::{
    HANDSHAKE_LIMIT, OPEN_LIMIT,
    attempt::{Attempt, Phase},
};
use crate::{
    measure::management::{
        Outcome,
        datagram::{Datagram, Route},
    },
    model::{Limit, Limits, Moment, Table, management::Side},
};

/// Established connections have a table of their own, out of the reach of a flood of requests.
pub struct Cm {
    handshakes: Table<Key, Attempt>,
    open: Table<Key, Attempt>,
}

/// Every message carries the client's ID. The server's is missing from some, and junk in others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    from_client: Route,
    client_id: u32,
    is_sidr: bool,
}

impl Key {
    /// The key if `sender` sent the message, and the ID that the message then gives for the server.
    fn of(route: Route, ids: Ids, sender: Side) -> (Self, u32) {
        let (from_client, client_id, server_id) = match sender {
            Side::Client => (route, ids.sender_id, ids.receiver_id),
            Side::Server => (route.reversed(), ids.receiver_id, ids.sender_id),
        };
        (Self { from_client, client_id, is_sidr: false }, server_id)
    }
}

impl Cm {
    pub fn new(limits: &Limits) -> Self {
        Self {
            handshakes: Table::new(limits.of(Limit::Handshakes), HANDSHAKE_LIMIT),
            open: Table::new(limits.of(Limit::OpenConnections), OPEN_LIMIT),
        }
    }

    pub fn message(&mut self, datagram: &Datagram<'_>, out: &mut Vec<Outcome>) {
        match datagram.header.attribute {
            attribute::REQ => {
                let id = datagram.body::<Req>().get(|req| req.sender_id);
                id.map(|id| self.request(datagram, id, false))
            }
            attribute::SIDR_REQ => {
                let id = datagram.body::<SidrReq>().get(|req| req.request_id);
                id.map(|id| self.request(datagram, id, true))
            }
            attribute::SIDR_REP => self.resolution(datagram, out),
            attribute::MRA..=attribute::DREP => self.sequel(datagram, out),
            _ => None,
        };
    }

    pub fn advance(&mut self, now: Moment, out: &mut Vec<Outcome>) {
        for (key, mut attempt) in
            self.handshakes.expire_if(now.steady, |attempt, idle| idle > attempt.patience())
        {
            if attempt.is_waiting() {
                attempt.give_up(now, out);
                self.put(key, attempt, now);
            }
        }
    }

    /// An attempt that is merely under way says nothing.
    pub fn finish(&mut self, now: Moment, out: &mut Vec<Outcome>) {
        for (_, mut attempt) in self.handshakes.expire_if(now.steady, |attempt, _| attempt.is_unanswered()) {
            attempt.give_up(now, out);
        }
    }

    fn request(&mut self, datagram: &Datagram<'_>, client_id: u32, is_sidr: bool) {
        let key = Key { from_client: datagram.route, client_id, is_sidr };
        let attempt = match self.take(&key) {
            Some(mut retried) if retried.transaction_id == Some(datagram.header.transaction_id) => {
                if retried.phase == Phase::Requested {
                    retried.tried();
                }
                retried
            }
            _ if is_sidr => Attempt::from_sidr_req(datagram),
            _ => Attempt::from_req(datagram),
        };
        self.put(key, attempt, datagram.at);
    }

    fn resolution(&mut self, datagram: &Datagram<'_>, out: &mut Vec<Outcome>) -> Option<()> {
        let rep = datagram.body::<SidrRep>();
        let (client_id, status) = rep.get(|rep| (rep.request_id, rep.status))?;
        let key = Key { from_client: datagram.route.reversed(), client_id, is_sidr: true };
        let mut attempt = self.take(&key).unwrap_or_else(|| Attempt::unseen(key.from_client));
        attempt.learn_service(rep.get(|rep| rep.service_id));
        if status == 0 {
            attempt.facts.terms.transport = Some("ud".into());
            attempt.learn_qp(Side::Server, rep.get(|rep| rep.qp));
            attempt.confirm(datagram.at, out);
        } else {
            attempt.reject(Side::Server, datagram.at, out, |reject| reject.by_sidr(status, &rep));
        }
        self.put(key, attempt, datagram.at);
        Some(())
    }

    /// Any message that follows a REQ.
    fn sequel(&mut self, datagram: &Datagram<'_>, out: &mut Vec<Outcome>) -> Option<()> {
        let Datagram { at, route, header, .. } = *datagram;
        let ids = datagram.body::<Ids>().get(|ids| *ids)?;
        let sender = self.sender(datagram, ids);
        let (key, server_id) = Key::of(route, ids, sender);
        let mut attempt = match self.take(&key) {
            Some(attempt) => attempt,
            // These alone say nothing: even a DREQ for no connection is answered.
            None if matches!(header.attribute, attribute::MRA | attribute::DREP) => return None,
            None => Attempt::unseen(key.from_client),
        };
        if !matches!(header.attribute, attribute::REJ | attribute::MRA) {
            attempt.server_id.get_or_insert(server_id);
        }
        match header.attribute {
            attribute::MRA => attempt.defer(&datagram.body()),
            attribute::REJ => {
                attempt.reject(sender, at, out, |reject| reject.by_cm(ids, &datagram.body()));
            }
            attribute::REP => attempt.reply(&datagram.body(), out),
            attribute::RTU => attempt.confirm(at, out),
            attribute::DREQ => {
                attempt.learn_qp(sender.other(), datagram.body::<Dreq>().get(|dreq| dreq.receiver_qp));
                attempt.request_disconnect(sender, at, out);
            }
            _ => attempt.confirm_disconnect(sender, at, out),
        }
        self.put(key, attempt, at);
        Some(())
    }

    /// Which side sent a message: by its kind, or else by the attempt that its IDs fit.
    fn sender(&self, datagram: &Datagram<'_>, ids: Ids) -> Side {
        let answered = match datagram.header.attribute {
            attribute::REP => Some(answers::REQ),
            attribute::RTU => Some(answers::REP),
            attribute::MRA => datagram.body::<Mra>().get(|mra| mra.acknowledged),
            attribute::REJ => datagram.body::<Rej>().get(|rej| rej.rejected),
            _ => None,
        };
        // Two hosts that connect to each other may well pick the same ID.
        let fit = |sender| {
            let (key, server_id) = Key::of(datagram.route, ids, sender);
            let attempt = self.open.get(&key).or_else(|| self.handshakes.get(&key))?;
            Some(attempt.server_id == Some(server_id))
        };
        match answered {
            Some(answers::REQ) => Side::Server,
            Some(answers::REP) => Side::Client,
            _ if fit(Side::Server) > fit(Side::Client) => Side::Server,
            _ => Side::Client,
        }
    }

    fn take(&mut self, key: &Key) -> Option<Attempt> {
        self.handshakes.remove(key).or_else(|| self.open.remove(key))
    }

    fn put(&mut self, key: Key, attempt: Attempt, at: Moment) {
        if attempt.phase == Phase::Established && !key.is_sidr {
            self.open.insert(key, attempt, at.steady);
        } else {
            self.handshakes.insert(key, attempt, at.steady);
        }
    }
}

//! From a message in the outbox to its headers and parts.

use lettre::Address;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::message::{Attachment, Mailbox, MultiPart, SinglePart};

use super::Message;
use crate::model::Timestamp;
use crate::site::people::People;
use crate::site::support::Mail;

const MAX_RECIPIENTS: usize = 10;
const MAX_SUBJECT_BYTES: usize = 300;

/// From the roster, or else from the site's domain.
pub fn address_of(settings: &Mail, people: &People, user: &str) -> Option<Mailbox> {
    let member = people.members.get(user);
    let address = match member.and_then(|member| member.email.as_deref()) {
        Some(listed) => listed.parse().ok()?,
        None => Address::new(user, settings.domain.as_deref()?).ok()?,
    };
    Some(Mailbox::new(
        member.and_then(|member| member.name.as_ref()).map(|name| name.replace(char::is_control, " ")),
        address,
    ))
}

/// The error says why it cannot be sent.
pub(super) fn compose(
    settings: &Mail,
    people: &People,
    message: Message,
    now: Timestamp,
) -> Result<lettre::Message, String> {
    let mailbox = |name: &str| match name.contains('@') {
        true => {
            name.parse().map(|address| Mailbox::new(None, address)).map_err(|_| format!("{name:?} is not an address"))
        }
        false => address_of(settings, people, name)
            .ok_or_else(|| format!("{name} has no address; put one in the roster, or set mail.domain")),
    };
    let from = settings
        .from
        .as_deref()
        .unwrap_or("Coreyear <coreyear@localhost>")
        .parse::<Mailbox>()
        .map_err(|error| error.to_string())?;
    // The same however often it is tried, so that a reader's program can tell a repeat.
    let id = format!(
        "<{:032x}@{}>",
        xxhash_rust::xxh3::xxh3_128(format!("{}\n{}", message.key, message.body).as_bytes()),
        from.email.domain()
    );
    let mut headers = lettre::Message::builder()
        .from(from)
        .subject(&message.subject[..message.subject.floor_char_boundary(MAX_SUBJECT_BYTES)])
        .message_id(Some(id))
        .date(std::time::UNIX_EPOCH + std::time::Duration::from_secs(now.0.unsigned_abs()))
        .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".to_owned()));
    match &message.address {
        Some(list) => {
            for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()).take(MAX_RECIPIENTS) {
                headers = headers.to(mailbox(name)?);
            }
        }
        None => {
            headers =
                headers.to(address_of(settings, people, &message.user).map_or_else(|| mailbox(&message.user), Ok)?)
        }
    }
    headers = message
        .copy_to
        .and_then(|user| address_of(settings, people, &user))
        .into_iter()
        .fold(headers, |headers, copy| headers.cc(copy));
    headers = settings
        .reply_to
        .iter()
        .filter_map(|address| address.parse().ok())
        .fold(headers, |headers, address| headers.reply_to(address));
    let Some(html) = message.html else {
        return headers.singlepart(SinglePart::plain(message.body)).map_err(|error| error.to_string());
    };
    let attach = |parts: MultiPart, (name, bytes): (String, Vec<u8>)| {
        let kind =
            ContentType::parse(if name.ends_with(".pdf") { "application/pdf" } else { "text/csv; charset=utf-8" });
        parts.singlepart(Attachment::new(name).body(bytes, kind.unwrap_or(ContentType::TEXT_PLAIN)))
    };
    let text = MultiPart::mixed().multipart(MultiPart::alternative_plain_html(message.body, html));
    headers.multipart(message.attachments.into_iter().fold(text, attach)).map_err(|error| error.to_string())
}

//! Turns a file in a protobuf edition into the proto2 or proto3 file that has the same wire format.
//! Neither `protox` nor `prost-reflect` reads editions.

use std::{
    fs,
    path::{Path, PathBuf},
};

use prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, FileDescriptorProto, UninterpretedOption,
    field_descriptor_proto::{Label, Type},
};
use protox::file::{File, FileResolver, IncludeFileResolver};
use regex::Regex;

// The values and the field numbers are those of google/protobuf/descriptor.proto.
const IMPLICIT: i32 = 2;
const EXPANDED: i32 = 2;
const DELIMITED: i32 = 2;

/// The features that bear on the wire format, or on which fields a message shows.
#[derive(Clone, Copy, PartialEq, Message)]
struct Features {
    #[prost(int32, optional, tag = "1")]
    field_presence: Option<i32>,
    #[prost(int32, optional, tag = "3")]
    repeated_field_encoding: Option<i32>,
    #[prost(int32, optional, tag = "5")]
    message_encoding: Option<i32>,
}

/// Each of these reads from a descriptor only what `prost-types` leaves out.
#[derive(Clone, PartialEq, Message)]
struct FileFeatures {
    #[prost(message, repeated, tag = "4")]
    messages: Vec<MessageFeatures>,
    #[prost(message, optional, tag = "8")]
    options: Option<FileOptions>,
}

#[derive(Clone, PartialEq, Message)]
struct FileOptions {
    #[prost(message, optional, tag = "50")]
    features: Option<Features>,
}

#[derive(Clone, PartialEq, Message)]
struct MessageFeatures {
    #[prost(message, repeated, tag = "2")]
    fields: Vec<FieldFeatures>,
    #[prost(message, repeated, tag = "3")]
    nested: Vec<MessageFeatures>,
}

#[derive(Clone, PartialEq, Message)]
struct FieldFeatures {
    #[prost(message, optional, tag = "8")]
    options: Option<FieldOptions>,
}

#[derive(Clone, PartialEq, Message)]
struct FieldOptions {
    #[prost(message, optional, tag = "21")]
    features: Option<Features>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("{0} has a syntax that insitu does not know")]
    Syntax(String),
    #[error("{0} sets `message_encoding = DELIMITED` for the whole file, which insitu cannot read")]
    Delimited(String),
    #[error(transparent)]
    Garbled(#[from] prost::DecodeError),
}

/// Reads a descriptor as reflection gives it.
pub fn decode(encoded: &[u8]) -> Result<FileDescriptorProto, Unsupported> {
    let mut file = FileDescriptorProto::decode(encoded)?;
    match file.syntax() {
        "" => file.syntax = None,
        "proto2" | "proto3" => {}
        "editions" => lower(&mut file, &FileFeatures::decode(encoded)?)?,
        _ => return Err(Unsupported::Syntax(file.name().into())),
    }
    Ok(file)
}

/// Finds `.proto` files in one folder.
pub struct Folder(pub PathBuf);

impl FileResolver for Folder {
    fn resolve_path(&self, path: &Path) -> Option<String> {
        IncludeFileResolver::new(self.0.clone()).resolve_path(path)
    }

    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let path = self.0.join(name);
        let error = match File::open(name, &path) {
            Err(error) if error.is_parse() => error,
            opened => return opened,
        };
        let statement = Regex::new(r#"\bedition\s*=\s*["']\w+["']"#).map_err(protox::Error::new)?;
        let source = fs::read_to_string(path).ok().filter(|source| statement.is_match(source));
        // The grammar of an edition is nearly that of proto3.
        let source = statement.replace(&source.ok_or(error)?, r#"syntax = "proto3""#).into_owned();
        let mut file = File::from_source(name, &source)?.file_descriptor_proto().clone();
        let features = take_features(&mut file);
        lower(&mut file, &features).map_err(protox::Error::new)?;
        Ok(File::from_file_descriptor_proto(file))
    }
}

/// Removes every option from a parsed source. None but features changes a message.
fn take_features(file: &mut FileDescriptorProto) -> FileFeatures {
    fn read(options: &[UninterpretedOption]) -> Option<Features> {
        let value = |feature: &str, word: &str, number| {
            let names = |option: &&UninterpretedOption| {
                option.name.iter().map(|part| part.name_part.as_str()).eq(["features", feature])
            };
            options
                .iter()
                .find(names)
                .map(|it| if it.identifier_value() == word { number } else { 1 })
        };
        Some(Features {
            field_presence: value("field_presence", "IMPLICIT", IMPLICIT),
            repeated_field_encoding: value("repeated_field_encoding", "EXPANDED", EXPANDED),
            message_encoding: value("message_encoding", "DELIMITED", DELIMITED),
        })
    }
    fn of_message(message: &mut DescriptorProto) -> MessageFeatures {
        // `map_entry` is not among the uninterpreted ones, and stays.
        message.options.iter_mut().for_each(|options| options.uninterpreted_option.clear());
        message.enum_type.iter_mut().for_each(|kind| kind.options = None);
        let fields = message.field.iter_mut().map(|field| FieldFeatures {
            options: (field.options.take())
                .map(|options| FieldOptions { features: read(&options.uninterpreted_option) }),
        });
        let fields = fields.collect();
        MessageFeatures { fields, nested: message.nested_type.iter_mut().map(of_message).collect() }
    }
    file.enum_type.iter_mut().for_each(|kind| kind.options = None);
    FileFeatures {
        messages: file.message_type.iter_mut().map(of_message).collect(),
        options: file
            .options
            .take()
            .map(|it| FileOptions { features: read(&it.uninterpreted_option) }),
    }
}

fn lower(file: &mut FileDescriptorProto, features: &FileFeatures) -> Result<(), Unsupported> {
    let defaults = features.options.as_ref().and_then(|it| it.features).unwrap_or_default();
    if defaults.message_encoding == Some(DELIMITED) {
        return Err(Unsupported::Delimited(file.name().into()));
    }
    let has_implicit = lower_messages(&mut file.message_type, &features.messages, defaults);
    // Only proto3 has implicit presence, and only proto2 has enums that do not start at 0.
    file.syntax = Some(if has_implicit { "proto3" } else { "proto2" }.into());
    Ok(())
}

/// Returns whether a field has implicit presence.
fn lower_messages(
    all: &mut [DescriptorProto],
    features: &[MessageFeatures],
    file: Features,
) -> bool {
    let mut has_implicit = false;
    for (message, features) in all.iter_mut().zip(features) {
        has_implicit |= lower_messages(&mut message.nested_type, &features.nested, file);
        for (field, own) in message.field.iter_mut().zip(&features.fields) {
            let own = own.options.as_ref().and_then(|it| it.features).unwrap_or_default();
            if own.message_encoding == Some(DELIMITED) {
                field.set_type(Type::Group);
            }
            if field.label() == Label::Repeated {
                let encoding = own.repeated_field_encoding.or(file.repeated_field_encoding);
                field.options.get_or_insert_default().packed = Some(encoding != Some(EXPANDED));
            } else if own.field_presence.or(file.field_presence) == Some(IMPLICIT) {
                has_implicit = true;
            } else {
                field.proto3_optional = Some(field.oneof_index.is_none());
            }
        }
    }
    has_implicit
}
